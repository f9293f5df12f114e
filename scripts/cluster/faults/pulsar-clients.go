// One machine's Pulsar producers and consumers, on Pulsar's own Go client. It prints the events of the history.
// At SIGUSR1 it stops publishing.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"golang.org/x/sys/unix"
)

const (
	keys            = 3
	mostUnconfirmed = 30
	abortOneIn      = 5
	patience        = 10 * time.Second
)

type lane struct {
	Lane, Topic            string
	Subscriptions, Outputs []string
}

var settings struct {
	Machine, URL, User, Password, LogFile string
	Lanes                                 []lane
	BeatMs                                time.Duration
}

var types = map[string]pulsar.SubscriptionType{"shared": pulsar.Shared, "key-shared": pulsar.KeyShared}

// The client's default back-off grows to a minute. With a short back-off, the times measure the cluster.
type steadyBackoff struct{}

func (steadyBackoff) Next() time.Duration       { return 100 * time.Millisecond }
func (steadyBackoff) IsMaxBackoffReached() bool { return false }
func (steadyBackoff) Reset()                    {}
func newBackoff() backoff.Policy                { return steadyBackoff{} }

func main() {
	check(json.Unmarshal([]byte(os.Args[1]), &settings))
	publishing, _ := signal.NotifyContext(context.Background(), syscall.SIGUSR1)
	options := pulsar.ClientOptions{
		URL:               settings.URL,
		Authentication:    must(pulsar.NewAuthenticationBasic(settings.User, settings.Password)),
		Logger:            pulsarlog.NewLoggerWithSlog(slog.New(slog.NewTextHandler(must(os.Create(settings.LogFile)), nil))),
		KeepAliveInterval: time.Second,
		ConnectionTimeout: time.Second,
		OperationTimeout:  2 * time.Second,
	}
	client := must(pulsar.NewClient(options))
	for _, lane := range settings.Lanes {
		if len(lane.Outputs) > 0 {
			go keepProcessing(options, lane)
		}
		for _, subscription := range lane.Subscriptions {
			go consume(lane, subscription, insist(client.Subscribe, pulsar.ConsumerOptions{
				Topic:                       lane.Topic,
				SubscriptionName:            subscription,
				Type:                        types[subscription],
				Name:                        settings.Machine,
				SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
				BackOffPolicyFunc:           newBackoff,
			}))
		}
		go publish(publishing, lane, insist(client.CreateProducer, pulsar.ProducerOptions{
			Topic: lane.Topic, SendTimeout: -1, BackOffPolicyFunc: newBackoff, BatchingMaxPublishDelay: time.Hour,
			// This client cannot ack the messages of one batch in different transactions.
			DisableBatching: len(lane.Outputs) > 0,
		}))
	}
	fmt.Println("ready")
	select {}
}

func publish(publishing context.Context, lane lane, producer pulsar.Producer) {
	var unconfirmed atomic.Int32
	for count := 0; publishing.Err() == nil; awaitBeat() {
		for burst := 1 + rand.N(3); burst > 0 && unconfirmed.Load() < mostUnconfirmed; burst-- {
			count++
			unconfirmed.Add(1)
			id := fmt.Sprintf("%s/%s/%d", lane.Lane, settings.Machine, count)
			key := fmt.Sprint(settings.Machine, rand.N(keys))
			record("send", event{"lane": lane.Lane, "id": id, "key": key, "machine": settings.Machine, "session": settings.Machine})
			message := &pulsar.ProducerMessage{Key: key, Payload: bodyOf(id)}
			producer.SendAsync(context.Background(), message, func(stored pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
				unconfirmed.Add(-1)
				if err != nil {
					record("refuse", event{"id": id, "cause": err.Error()})
				} else if len(lane.Outputs) > 0 {
					record("confirm", event{"id": id})
				} else {
					record("confirm", event{"id": id}.at(stored))
				}
			})
		}
		// The client's own flushing would wake the process a hundred times a second.
		go producer.FlushWithCtx(context.Background())
	}
}

// The client gathers acks for 100 ms, so a fault finds some messages unacked.
func consume(lane lane, subscription string, consumer pulsar.Consumer) {
	session := settings.Machine + "/" + lane.Lane + "/" + subscription
	for message := range consumer.Chan() {
		id := idIn(message.Payload())
		delivery := event{"lane": lane.Lane, "id": id, "subscription": subscription, "session": session}
		// An owner's share of a mixed batch has batch indexes of its own, so only its first message tells an offset.
		if types[subscription] != pulsar.KeyShared || message.ID().BatchIdx() <= 0 {
			delivery.at(message.ID())
		}
		record("deliver", delivery)
		record("ack", event{"id": id, "subscription": subscription, "session": session})
		_ = consumer.Ack(message) // If it is lost, the message comes again.
	}
}

// After any failure the processor starts afresh, as a process that was killed would, and leaves its transaction open.
func keepProcessing(options pulsar.ClientOptions, lane lane) {
	options.EnableTransaction = true
	for {
		client := insist(pulsar.NewClient, options)
		log.Print(process(client, lane))
		go client.Close()
	}
}

// Acks each message, and sends it to all the outputs, in one transaction. What the outputs hold at the end is the evidence.
func process(client pulsar.Client, lane lane) error {
	consumer := insist(client.Subscribe, pulsar.ConsumerOptions{
		Topic: lane.Topic, SubscriptionName: "processor", Type: pulsar.Shared, AckWithResponse: true,
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest, BackOffPolicyFunc: newBackoff,
	})
	var producers []pulsar.Producer
	for _, topic := range lane.Outputs {
		producers = append(producers, insist(client.CreateProducer, pulsar.ProducerOptions{
			Topic: topic, DisableBatching: true, SendTimeout: patience, BackOffPolicyFunc: newBackoff,
		}))
	}
	for ; ; awaitBeat() {
		messages := []pulsar.Message{<-consumer.Chan()}
		for len(consumer.Chan()) > 0 && len(messages) < mostUnconfirmed {
			messages = append(messages, <-consumer.Chan())
		}
		done := make(chan error, 1)
		go func() { done <- passOn(client, consumer, producers, messages) }()
		select {
		case err := <-done:
			if err != nil {
				return err
			}
		case <-time.After(patience):
			return errors.New("a transaction has had no answer")
		}
	}
}

func passOn(client pulsar.Client, consumer pulsar.Consumer, producers []pulsar.Producer, messages []pulsar.Message) error {
	transaction, err := client.NewTransaction(patience)
	if err != nil {
		return err
	}
	aborts := rand.N(abortOneIn) == 0
	outcomes := make(chan error, len(messages)*len(producers))
	for _, message := range messages {
		body := message.Payload()
		if aborts {
			body = bodyOf("aborted")
		}
		for _, producer := range producers {
			producer.SendAsync(context.Background(), &pulsar.ProducerMessage{Payload: body, Transaction: transaction},
				func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { outcomes <- err })
		}
		if err := consumer.AckWithTxn(message, transaction); err != nil {
			return err
		}
	}
	for range cap(outcomes) {
		if err := <-outcomes; err != nil {
			return err
		}
	}
	if aborts {
		return transaction.Abort(context.Background())
	}
	return transaction.Commit(context.Background())
}

// As in bodies.js.
func bodyOf(id string) []byte {
	var body []byte
	for len(body) < 100 {
		body = fmt.Append(body, id, " 100 ")
	}
	return body[:100]
}

func idIn(body []byte) (id string) {
	_, _ = fmt.Sscan(string(body), &id)
	if string(body) != string(bodyOf(id)) {
		return "damaged:" + id
	}
	return id
}

type event map[string]any

// The receipt for a duplicate has no offset.
func (fields event) at(id pulsar.MessageID) event {
	if id.EntryID() >= 0 {
		fields["offset"] = id.EntryID() + int64(max(0, id.BatchIdx()))
	}
	return fields
}

var printing sync.Mutex

func record(kind string, fields event) {
	printing.Lock()
	defer printing.Unlock()
	fields["type"], fields["at"] = kind, float64(now().Microseconds())/1000
	check(json.NewEncoder(os.Stdout).Encode(fields))
}

// As in history.js.
func now() time.Duration {
	var spec unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &spec))
	return time.Duration(spec.Nano())
}

// As in beat.js.
func awaitBeat() {
	beat := settings.BeatMs * time.Millisecond
	time.Sleep(beat - now()%beat)
}

// The short operation timeout is for reconnecting. A first attachment may take longer.
func insist[Options, Value any](create func(Options) (Value, error), options Options) Value {
	for ; ; time.Sleep(time.Second) {
		value, err := create(options)
		if err == nil {
			return value
		}
		log.Print(err)
	}
}

func must[Value any](value Value, err error) Value {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
