// Everyday work on Pulsar's own Go client. Each scenario has a namespace that nobody has created.
package main

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
)

const patience = 15 * time.Second

type scene struct {
	context.Context
	client pulsar.Client
	topic  string
}

func main() {
	var running sync.WaitGroup
	for name, scenario := range scenarios {
		running.Go(func() { run(name, scenario) })
	}
	running.Wait()
}

func run(name string, scenario func(scene)) {
	defer func() {
		if failure := recover(); failure != nil {
			fmt.Println("FAIL", name, failure, strings.ReplaceAll(string(debug.Stack()), "\n", " "))
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	client := must(pulsar.NewClient(pulsar.ClientOptions{
		URL: os.Getenv("PULSAR_URL"), OperationTimeout: patience, Logger: log.DefaultNopLogger(),
	}))
	defer client.Close()
	scenario(scene{ctx, client, "persistent://go/" + name + "/events"})
	fmt.Println("PASS", name)
}

// Batches only where a scenario flushes, so that it knows what each batch holds.
func (s scene) producer(options pulsar.ProducerOptions) pulsar.Producer {
	options.Topic = s.topic
	options.BatchingMaxPublishDelay = time.Hour
	return must(s.client.CreateProducer(options))
}

func (s scene) unbatched() pulsar.Producer {
	return s.producer(pulsar.ProducerOptions{DisableBatching: true})
}

func (s scene) subscribe(options pulsar.ConsumerOptions) (pulsar.Consumer, error) {
	options.Topic = s.topic
	options.SubscriptionName = "workers"
	options.SubscriptionInitialPosition = pulsar.SubscriptionPositionEarliest
	options.NackRedeliveryDelay = 100 * time.Millisecond
	return s.client.Subscribe(options)
}

func (s scene) consumer(options pulsar.ConsumerOptions) pulsar.Consumer {
	return must(s.subscribe(options))
}

// Sends the numbers, each with its key, and awaits their receipts.
func (s scene) send(producer pulsar.Producer, from, to int) (ids []pulsar.MessageID) {
	receipts := make(chan pulsar.MessageID, to-from)
	for _, number := range numbers(from, to) {
		message := &pulsar.ProducerMessage{Key: fmt.Sprint("key-", number%5), Payload: []byte(strconv.Itoa(number))}
		producer.SendAsync(s, message, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, _ error) { receipts <- id })
	}
	check(producer.FlushWithCtx(s))
	for range to - from {
		ids = append(ids, <-receipts)
	}
	return ids
}

func (s scene) take(consumer pulsar.Consumer, count int) (taken []int) {
	for range count {
		message := must(consumer.Receive(s))
		check(consumer.Ack(message))
		taken = append(taken, numberIn(message))
	}
	return taken
}

func (s scene) reader(start pulsar.MessageID) pulsar.Reader {
	return must(s.client.CreateReader(pulsar.ReaderOptions{Topic: s.topic, StartMessageID: start}))
}

func (s scene) readToEnd(reader pulsar.Reader) (read []int) {
	for reader.HasNext() {
		read = append(read, numberIn(must(reader.Next(s))))
	}
	return read
}

// All that the subscription still holds. Its consumers must have closed.
func (s scene) backlog() (held []int) {
	consumer := s.consumer(pulsar.ConsumerOptions{})
	must(s.unbatched().Send(s, &pulsar.ProducerMessage{Payload: []byte("end")}))
	for {
		message := must(consumer.Receive(s))
		if string(message.Payload()) == "end" {
			return held
		}
		held = append(held, numberIn(message))
	}
}

func numberIn(message pulsar.Message) int {
	return must(strconv.Atoi(string(message.Payload())))
}

func numbers(from, to int) (all []int) {
	for number := from; number < to; number++ {
		all = append(all, number)
	}
	return all
}

func expect[T any](expected, actual T) {
	if !reflect.DeepEqual(expected, actual) {
		panic(fmt.Sprintf("expected %v, got %v", expected, actual))
	}
}

func expectRefusal(code string, err error) {
	if err == nil || !strings.Contains(err.Error(), code) {
		panic(fmt.Sprintf("expected %s, got %v", code, err))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
