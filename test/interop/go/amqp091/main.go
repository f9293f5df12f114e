// A telemetry pipeline on amqp091-go. It panics at the first wrong result.
package main

import (
	"fmt"
	"os"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const patience = 20 * time.Second

var prefix = os.Getenv("NAME_PREFIX")

func main() {
	connection := must(amqp.Dial(os.Getenv("AMQP_URL")))
	for _, scenario := range []func(*amqp.Channel){
		fansReadingsOut,
		keepsEveryFieldType,
		setsAsideAPoisonReading,
		hearsThatItsQueueIsGone,
	} {
		channel := must(connection.Channel())
		check(channel.Confirm(false))
		scenario(channel)
		check(channel.Close())
	}
	check(connection.Close())
}

func fansReadingsOut(channel *amqp.Channel) {
	const count, batch = 1000, 50
	exchange := prefix + ".readings"
	check(channel.ExchangeDeclare(exchange, amqp.ExchangeFanout, false, true, false, false, nil))
	queues := []string{temporaryQueue(channel), temporaryQueue(channel)}
	for _, queue := range queues {
		check(channel.QueueBind(queue, "", exchange, false, nil))
	}

	readings := make([]amqp.Publishing, count)
	for number := range readings {
		readings[number].Body = []byte(fmt.Sprint(number))
	}
	publish(channel, exchange, "", readings...)

	check(channel.Qos(batch, 0, false))
	for _, queue := range queues {
		deliveries := consume(channel, queue)
		for number, reading := range readings {
			delivery := next(deliveries)
			expect(reading.Body, delivery.Body)
			if (number+1)%batch == 0 {
				check(delivery.Ack(true))
			}
		}
	}
}

func keepsEveryFieldType(channel *amqp.Channel) {
	headers := amqp.Table{
		"bool": true, "void": nil, "string": "température", "bytes": []byte{0, 255},
		"int8": int8(-8), "uint8": uint8(8), "int16": int16(-16), "int32": int32(-32), "int64": int64(-1 << 60),
		"float32": float32(1.5), "float64": 2.25, "decimal": amqp.Decimal{Scale: 2, Value: 314},
		"time": time.Unix(1_700_000_000, 0), "array": []any{"a", int32(1)}, "table": amqp.Table{"unit": "K"},
	}
	queue := temporaryQueue(channel)
	publish(channel, "", queue, amqp.Publishing{Headers: headers})
	expect(headers, next(consume(channel, queue)).Headers)
}

func setsAsideAPoisonReading(channel *amqp.Channel) {
	const limit = 2
	poison := temporaryQueue(channel)
	queue := must(channel.QueueDeclare(prefix+".parse", true, false, false, false, amqp.Table{
		"x-queue-type":              "quorum",
		"x-delivery-limit":          limit,
		"x-dead-letter-exchange":    "",
		"x-dead-letter-routing-key": poison,
	})).Name
	defer channel.QueueDelete(queue, false, false, false)
	publish(channel, "", queue, amqp.Publishing{Body: []byte("garbled"), DeliveryMode: amqp.Persistent})

	deliveries := consume(channel, queue)
	check(next(deliveries).Reject(true))
	for count := int64(1); count <= limit; count++ {
		delivery := next(deliveries)
		expect(count, delivery.Headers["x-delivery-count"])
		check(delivery.Reject(true))
	}
	letter := next(consume(channel, poison))
	expect("garbled", string(letter.Body))
	expect("delivery_limit", letter.Headers["x-first-death-reason"])
}

func hearsThatItsQueueIsGone(channel *amqp.Channel) {
	queue := temporaryQueue(channel)
	cancellations := channel.NotifyCancel(make(chan string, 1))
	must(channel.Consume(queue, "dashboard", true, false, false, false, nil))
	must(channel.QueueDelete(queue, false, false, false))
	expect("dashboard", next(cancellations))
}

func temporaryQueue(channel *amqp.Channel) string {
	return must(channel.QueueDeclare("", false, false, true, false, nil)).Name
}

// publish sends all the messages before it waits for any confirm.
func publish(channel *amqp.Channel, exchange, key string, messages ...amqp.Publishing) {
	var confirms []*amqp.DeferredConfirmation
	for _, message := range messages {
		confirms = append(confirms, must(channel.PublishWithDeferredConfirm(exchange, key, false, false, message)))
	}
	for _, confirm := range confirms {
		expect(true, confirm.Wait())
	}
}

func consume(channel *amqp.Channel, queue string) <-chan amqp.Delivery {
	return must(channel.Consume(queue, "", false, false, false, false, nil))
}

func next[T any](arrivals <-chan T) T {
	select {
	case arrival, open := <-arrivals:
		if !open {
			panic("the channel closed early")
		}
		return arrival
	case <-time.After(patience):
		panic("nothing arrived in time")
	}
}

func expect(expected, actual any) {
	if !reflect.DeepEqual(expected, actual) {
		panic(fmt.Sprintf("expected %#v, got %#v", expected, actual))
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
