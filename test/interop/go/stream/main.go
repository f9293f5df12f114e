// Scenarios for RabbitMQ's Go stream client. Each prints PASS or FAIL, and its name.
package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
)

const patience = 30 * time.Second

var env *stream.Environment

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func next[T any](arrivals <-chan T) T {
	select {
	case value := <-arrivals:
		return value
	case <-time.After(patience):
		panic("nothing arrived in time")
	}
}

func expect(texts <-chan string, expected []string) {
	var actual []string
	for range expected {
		actual = append(actual, next(texts))
	}
	if !slices.Equal(actual, expected) {
		panic(fmt.Sprint("expected ", expected, ", got ", actual))
	}
}

// Publishes the numbers from `from` to `to`, each under its own publishing id, and waits for their confirms.
func publish(name string, options *stream.ProducerOptions, from, to int) (bodies []string) {
	producer := must(env.NewProducer(name, options))
	defer producer.Close()
	confirms := producer.NotifyPublishConfirmation()
	var batch []message.StreamMessage
	for number := from; number < to; number++ {
		bodies = append(bodies, strconv.Itoa(number))
		each := amqp.NewMessage([]byte(strconv.Itoa(number)))
		each.SetPublishingId(int64(number))
		batch = append(batch, each)
	}
	check(producer.BatchSend(batch))
	for left := len(batch); left > 0; {
		for _, status := range next(confirms) {
			check(status.GetError())
			left -= max(1, len(status.LinkedMessages())+1)
		}
	}
	return bodies
}

func read(name string, options *stream.ConsumerOptions) (*stream.Consumer, <-chan string) {
	texts := make(chan string, 1000)
	handle := func(_ stream.ConsumerContext, each *amqp.Message) { texts <- string(each.GetData()) }
	return must(env.NewConsumer(name, handle, options.SetCRCCheck(true))), texts
}

func from(offset int64) *stream.ConsumerOptions {
	return stream.NewConsumerOptions().SetOffset(stream.OffsetSpecification{}.Offset(offset))
}

func everyCompressionReachesBothProtocols(name string) {
	var all []string
	kinds := stream.Compression{}
	for _, kind := range []stream.Compression{kinds.None(), kinds.Gzip(), kinds.Snappy(), kinds.Lz4(), kinds.Zstd()} {
		options := stream.NewProducerOptions().SetSubEntrySize(10).SetCompression(kind)
		all = append(all, publish(name, options, len(all), len(all)+20)...)
	}
	_, texts := read(name, from(5))
	expect(texts, all[5:])

	connection := must(amqp091.Dial(os.Getenv("AMQP_URL")))
	defer connection.Close()
	channel := must(connection.Channel())
	check(channel.Qos(len(all), 0, false))
	deliveries := must(channel.Consume(name, "", false, false, false, false, amqp091.Table{"x-stream-offset": "first"}))
	bodies := make(chan string, len(all))
	for range all {
		bodies <- string(next(deliveries).Body)
	}
	expect(bodies, all)
}

func deduplicatesAndStoresOffsets(name string) {
	publish(name, stream.NewProducerOptions().SetProducerName("producer"), 0, 3)
	publish(name, stream.NewProducerOptions().SetProducerName("producer"), 1, 5)
	consumer, texts := read(name, from(0).SetConsumerName("reader").SetManualCommit())
	expect(texts, []string{"0", "1", "2", "3", "4"})
	check(consumer.StoreCustomOffset(3))
	if offset, sequence := must(consumer.QueryOffset()), must(env.QuerySequence("producer", name)); offset != 3 || sequence != 4 {
		panic(fmt.Sprint("offset ", offset, ", sequence ", sequence))
	}
}

func filters(name string) {
	lastDigit := func(each message.StreamMessage) string { body := each.GetData()[0]; return string(body[len(body)-1:]) }
	publish(name, stream.NewProducerOptions().SetFilter(stream.NewProducerFilter(lastDigit)), 0, 30)
	_, texts := read(name, from(0).SetFilter(stream.NewConsumerFilter([]string{"7"}, false, func(*amqp.Message) bool { return true })))
	expect(texts, []string{"7", "17", "27"})
}

func run(name string, scenario func(string)) {
	defer func() {
		if failure := recover(); failure != nil {
			fmt.Println("FAIL", name, failure)
		}
	}()
	check(env.DeclareStream(name, stream.NewStreamOptions().SetMaxAge(time.Hour)))
	scenario(name)
	fmt.Println("PASS", name)
}

func main() {
	env = must(stream.NewEnvironment(stream.NewEnvironmentOptions().SetUri(os.Getenv("STREAM_URL"))))
	run("everyCompressionReachesBothProtocols", everyCompressionReachesBothProtocols)
	run("deduplicatesAndStoresOffsets", deduplicatesAndStoresOffsets)
	run("filters", filters)
}
