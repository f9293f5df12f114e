// Scenarios for RabbitMQ's Go client of AMQP 1.0. Each prints PASS or FAIL, and its name.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/Azure/go-amqp"
	rmq "github.com/rabbitmq/rabbitmq-amqp-go-client/pkg/rabbitmqamqp"
)

var ctx = context.Background()
var connection = must(rmq.Dial(ctx, os.Getenv("AMQP_URL"), nil))

func main() {
	run("routesAndRetriesWithAnnotations", routesAndRetriesWithAnnotations)
	run("filtersAStream", filtersAStream)
	run("answersByDirectReplyTo", answersByDirectReplyTo)
}

func routesAndRetriesWithAnnotations(name string) {
	management := connection.Management()
	must(management.DeclareExchange(ctx, &rmq.TopicExchangeSpecification{Name: name}))
	must(management.DeclareQueue(ctx, &rmq.QuorumQueueSpecification{Name: name}))
	binding := must(management.Bind(ctx, &rmq.ExchangeToQueueBindingSpecification{
		SourceExchange: name, DestinationQueue: name, BindingKey: "order.*",
	}))
	publisher := must(connection.NewPublisher(ctx, &rmq.ExchangeAddress{Exchange: name, Key: "order.paid"}, nil))
	_ = must(publisher.Publish(ctx, rmq.NewMessage([]byte("paid")))).Outcome.(*rmq.StateAccepted)
	check(management.Unbind(ctx, binding))
	_ = must(publisher.Publish(ctx, rmq.NewMessage([]byte("lost")))).Outcome.(*rmq.StateReleased)

	consumer := must(connection.NewConsumer(ctx, name, nil))
	check(must(consumer.Receive(ctx)).RequeueWithAnnotations(ctx, amqp.Annotations{"x-why": "busy"}))
	again := must(consumer.Receive(ctx))
	expect("busy", again.Message().Annotations["x-why"])
	expect("paid", string(again.Message().GetData()))
	check(again.Accept(ctx))
	check(management.DeleteQueue(ctx, name))
}

func filtersAStream(name string) {
	must(connection.Management().DeclareQueue(ctx, &rmq.StreamQueueSpecification{Name: name}))
	publisher := must(connection.NewPublisher(ctx, &rmq.QueueAddress{Queue: name}, nil))
	for total := range 10 {
		message := rmq.NewMessage(make([]byte, 200_000))
		message.ApplicationProperties = map[string]any{"total": total}
		must(publisher.Publish(ctx, message))
	}
	consumer := must(connection.NewConsumer(ctx, name, &rmq.StreamConsumerOptions{
		Offset:              &rmq.OffsetValue{Offset: 2},
		StreamFilterOptions: &rmq.StreamFilterOptions{SQL: "total % 4 = 1"},
	}))
	for _, offset := range []int64{5, 9} {
		message := must(consumer.Receive(ctx)).Message()
		expect(offset, message.Annotations["x-stream-offset"])
		expect(200_000, len(message.GetData()))
	}
}

func answersByDirectReplyTo(name string) {
	must(connection.Management().DeclareQueue(ctx, &rmq.ClassicQueueSpecification{Name: name}))
	must(connection.NewResponder(ctx, rmq.ResponderOptions{
		RequestQueue: name,
		Handler: func(_ context.Context, request *amqp.Message) (*amqp.Message, error) {
			return rmq.NewMessage(append([]byte("re: "), request.GetData()...)), nil
		},
	}))
	requester := must(connection.NewRequester(ctx, &rmq.RequesterOptions{RequestQueueName: name, DirectReplyTo: true}))
	reply := <-must(requester.Publish(ctx, requester.Message([]byte("hello"))))
	expect("re: hello", string(reply.GetData()))
}

func run(name string, scenario func(string)) {
	defer func() {
		if failure := recover(); failure != nil {
			fmt.Println("FAIL", name, failure)
		}
	}()
	scenario("go." + name)
	fmt.Println("PASS", name)
}

func expect(expected, actual any) {
	if expected != actual {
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
