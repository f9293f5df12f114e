// An operator's round with rabbit-hole, the client under Terraform's provider and RabbitMQ's Kubernetes operators.
package main

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"reflect"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
)

const vhost = "shop/eu"

func main() {
	client := must(rabbithole.NewClient(os.Getenv("HTTP_URL"), "guest", "guest"))

	node := must(client.Overview()).Node
	expect(true, must(client.GetNode(node)).IsRunning)
	alarms := must(client.HealthCheckAlarms())
	expect(true, alarms.Ok())
	fmt.Println("PASS status")

	must(client.PutVhost(vhost, rabbithole.VhostSettings{Description: "orders", DefaultQueueType: "quorum"}))
	must(client.PutUser("app", rabbithole.UserSettings{Password: "secret", Tags: rabbithole.UserTags{"management"}}))
	must(client.UpdatePermissionsIn(vhost, "app", rabbithole.Permissions{Configure: "^orders", Write: ".*", Read: ".*"}))
	must(client.PutVhostLimits(vhost, rabbithole.VhostLimitsValues{"max-queues": 10}))
	expect("orders", must(client.GetVhost(vhost)).Description)
	expect(10, must(client.GetVhostLimits(vhost))[0].Value["max-queues"])
	app := must(rabbithole.NewClient(os.Getenv("HTTP_URL"), "app", "secret"))
	_, refusal := app.DeclareQueue(vhost, "other", rabbithole.QueueSettings{})
	expect(true, refusal != nil)
	fmt.Println("PASS access")

	must(app.DeclareExchange(vhost, "orders", rabbithole.ExchangeSettings{Type: "topic", Durable: true}))
	must(app.DeclareQueue(vhost, "orders", rabbithole.QueueSettings{Durable: true}))
	created := must(app.DeclareBinding(vhost, rabbithole.BindingInfo{
		Source: "orders", Destination: "orders", DestinationType: "queue", RoutingKey: "eu.#",
	}))
	binding := must(app.ListQueueBindingsBetween(vhost, "orders", "orders"))[0]
	expect(binding.PropertiesKey, must(url.PathUnescape(path.Base(created.Header.Get("Location")))))
	fmt.Println("PASS topology")

	must(client.PutPolicy(vhost, "cap", rabbithole.Policy{
		Pattern: `^(?!amq\.).*`, ApplyTo: "queues", Definition: rabbithole.PolicyDefinition{"max-length": 100},
	}))
	expect("cap", must(app.GetQueue(vhost, "orders")).Policy)
	fmt.Println("PASS policies")

	connection := must(amqp.Dial(os.Getenv("AMQP_URL") + "/" + url.PathEscape(vhost)))
	closed := connection.NotifyClose(make(chan *amqp.Error, 1))
	channel := must(connection.Channel())
	deliveries := must(channel.Consume("orders", "worker", false, false, false, false, nil))
	must(channel.PublishWithDeferredConfirm("orders", "eu.new", false, false, amqp.Publishing{}))
	<-deliveries
	queue := must(app.GetQueue(vhost, "orders"))
	expect([]any{"quorum", node, 1, 1}, []any{queue.Type, queue.Leader, queue.MessagesUnacknowledged, queue.Consumers})
	expect("worker", must(client.ListConsumersIn(vhost))[0].ConsumerTag)
	expect(1, must(client.ListChannels())[0].UnacknowledgedMessageCount)
	must(client.CloseConnection(must(client.ListConnections())[0].Name))
	expect(amqp.ConnectionForced, (<-closed).Code)
	fmt.Println("PASS connections")

	expect(http.StatusNoContent, must(app.DeleteBinding(vhost, binding)).StatusCode)
	expect(http.StatusNoContent, must(app.DeleteQueue(vhost, "orders")).StatusCode)
	expect(http.StatusNotFound, must(app.DeleteQueue(vhost, "orders")).StatusCode)
	must(client.DeleteVhost(vhost))
	expect(0, len(must(client.ListPermissionsOf("app"))))
	fmt.Println("PASS deleting")
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expect(wanted, got any) {
	if !reflect.DeepEqual(wanted, got) {
		panic(fmt.Sprintf("wanted %v, got %v", wanted, got))
	}
}
