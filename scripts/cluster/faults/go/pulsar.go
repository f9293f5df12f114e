package main

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
)

const (
	abortOneIn = 5
	patience   = 10 * time.Second
)

var types = map[string]pulsar.SubscriptionType{"": pulsar.Exclusive, "shared": pulsar.Shared, "key-shared": pulsar.KeyShared}

// The client's default back-off grows to a minute. With a short back-off, the times measure the cluster.
type steadyBackoff struct{}

func (steadyBackoff) Next() time.Duration       { return 100 * time.Millisecond }
func (steadyBackoff) IsMaxBackoffReached() bool { return false }
func (steadyBackoff) Reset()                    {}
func newBackoff() backoff.Policy                { return steadyBackoff{} }

func pulsarOptions() pulsar.ClientOptions {
	return pulsar.ClientOptions{
		URL:               settings.PulsarURL,
		Authentication:    must(pulsar.NewAuthenticationBasic(settings.User, settings.Password)),
		Logger:            pulsarlog.NewLoggerWithSlog(slog.Default()),
		KeepAliveInterval: time.Second,
		ConnectionTimeout: time.Second,
		OperationTimeout:  2 * time.Second,
	}
}

var sharedClient = sync.OnceValue(func() pulsar.Client { return must(pulsar.NewClient(pulsarOptions())) })

func publishByPulsar(publisher client) {
	isProcessed := len(publisher.Lane.Processors) > 0
	producer := insist(sharedClient().CreateProducer, pulsar.ProducerOptions{
		Topic: publisher.Lane.Topic, SendTimeout: -1, BackOffPolicyFunc: newBackoff, BatchingMaxPublishDelay: time.Hour,
		// This client cannot ack the messages of one batch in different transactions.
		DisableBatching: isProcessed,
	})
	var unconfirmed atomic.Int32
	for count := 0; publishing.Err() == nil; time.Sleep(untilBeat()) {
		for burst := publisher.Lane.burstSize(); burst > 0 && unconfirmed.Load() < mostUnconfirmed; burst-- {
			count++
			unconfirmed.Add(1)
			id, key := publisher.recordSend(count)
			message := &pulsar.ProducerMessage{Key: key, Properties: map[string]string{"key": key}, Payload: bodyOf(id)}
			producer.SendAsync(context.Background(), message, func(stored pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
				unconfirmed.Add(-1)
				if err != nil {
					record("refuse", event{"id": id, "cause": err.Error()})
				} else if isProcessed {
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
func consumeByPulsar(own client) {
	lane, subscription, dispatch := own.Lane, own.Subscription.Name, types[own.Subscription.Dispatch]
	consumer := insist(sharedClient().Subscribe, pulsar.ConsumerOptions{
		Topic:                       lane.Topic,
		SubscriptionName:            subscription,
		Type:                        dispatch,
		Name:                        settings.Machine,
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
		BackOffPolicyFunc:           newBackoff,
	})
	session := settings.Machine + "/" + lane.Lane + "/" + subscription
	for message := range consumer.Chan() {
		id := idIn(message.Payload())
		delivery := event{"lane": lane.Lane, "id": id, "subscription": subscription, "session": session}
		// An owner's share of a mixed batch has batch indexes of its own, so only its first message tells an offset.
		if dispatch != pulsar.KeyShared || message.ID().BatchIdx() <= 0 {
			delivery.at(message.ID())
		}
		record("deliver", delivery)
		record("ack", event{"id": id, "subscription": subscription, "session": session})
		_ = consumer.Ack(message) // If it is lost, the message comes again.
	}
}

// After any failure the processor starts afresh, as a process that was killed would, and leaves its transaction open.
func keepProcessing(processor client) {
	lane, options := processor.Lane, pulsarOptions()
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
	for _, output := range lane.Subscriptions {
		producers = append(producers, insist(client.CreateProducer, pulsar.ProducerOptions{
			Topic: output.Queue, DisableBatching: true, SendTimeout: patience, BackOffPolicyFunc: newBackoff,
		}))
	}
	for ; ; time.Sleep(untilBeat()) {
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

// The receipt for a duplicate has no offset.
func (fields event) at(id pulsar.MessageID) event {
	if id.EntryID() >= 0 {
		fields["offset"] = id.EntryID() + int64(max(0, id.BatchIdx()))
	}
	return fields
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
