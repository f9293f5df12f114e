// The library's own reconnection waits for 3 to 11 s. These clients start afresh at once, so that the times measure the cluster.
package main

import (
	"errors"
	"fmt"
	"log"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
)

// As in consumers.js.
const reread = 20

// A client that hears nothing for this long looks its stream up again.
func silence() time.Duration { return 8 * settings.BeatMs * time.Millisecond }

var errSilence = errors.New("the stream's node is silent")

// Attaches a producer or consumer and uses it, again and again. An attachment that hangs is closed once it is made.
func keepAttached[Entity any](attach func(*stream.Environment) (Entity, error), use func(Entity) error) {
	attachPatience := silence()
	for ; ; time.Sleep(200 * time.Millisecond) {
		attached, failed, over := make(chan Entity, 1), make(chan error, 1), make(chan struct{})
		go func() {
			environment, err := stream.NewEnvironment(stream.NewEnvironmentOptions().SetHost(settings.Host).
				SetPort(settings.StreamPort).SetUser(settings.User).SetPassword(settings.Password).SetNoDelay(true))
			if err != nil {
				failed <- err
				return
			}
			defer environment.Close()
			if entity, err := attach(environment); err != nil {
				failed <- err
			} else {
				attached <- entity
			}
			<-over
		}()
		select {
		case entity := <-attached:
			attachPatience = silence()
			log.Print(use(entity))
		case err := <-failed:
			log.Print(err)
		case <-time.After(attachPatience):
			// Attaching takes three connections, which is slow on a busy machine.
			attachPatience *= 2
			log.Print(errSilence)
		}
		close(over)
	}
}

// The producer has a name, and sends again what had no confirm, so each message must be stored exactly once.
func publishToStream(publisher client) {
	var unconfirmed []message.StreamMessage
	count := 0
	keepAttached(func(environment *stream.Environment) (*stream.Producer, error) {
		return environment.NewProducer(publisher.Lane.Topic, stream.NewProducerOptions().SetProducerName(settings.Machine))
	}, func(producer *stream.Producer) error {
		confirms, closed := producer.NotifyPublishConfirmation(), producer.NotifyClose()
		// The library blocks until its last confirms are read.
		defer func() {
			go func() {
				for range confirms {
				}
			}()
		}()
		err := producer.BatchSend(unconfirmed)
		for heardAt := now(); err == nil; {
			select {
			case event := <-closed:
				return errors.New(event.Reason)
			case statuses := <-confirms:
				heardAt = now()
				for _, status := range statuses {
					if !status.IsConfirmed() {
						return fmt.Errorf("a publish failed: %w", status.GetError())
					}
					record("confirm", event{"id": idIn(status.GetMessage().GetData()[0])})
					unconfirmed = slices.DeleteFunc(unconfirmed, func(each message.StreamMessage) bool { return each == status.GetMessage() })
				}
			case <-time.After(untilBeat()):
				if len(unconfirmed) == 0 {
					heardAt = now()
				} else if now() > heardAt+silence() {
					return errSilence
				}
				sent := len(unconfirmed)
				for burst := publisher.Lane.burstSize(); burst > 0 && len(unconfirmed) < mostUnconfirmed; burst-- {
					count++
					id, key := publisher.recordSend(count)
					next := amqp.NewMessage(bodyOf(id))
					next.ApplicationProperties = map[string]any{"key": key}
					next.SetPublishingId(int64(count))
					unconfirmed = append(unconfirmed, next)
				}
				err = producer.BatchSend(unconfirmed[sent:])
			}
		}
		return err
	})
}

func readStream(reader client) {
	var lastOffset, heardAt, sessions atomic.Int64
	lane, name := reader.Lane.Lane, reader.Subscription.Name
	keepAttached(func(environment *stream.Environment) (*stream.Consumer, error) {
		from := max(0, lastOffset.Load()-reread)
		session := fmt.Sprintf("%s/%s/%s#%d", settings.Machine, lane, name, sessions.Add(1))
		options := stream.NewConsumerOptions().SetOffset(stream.OffsetSpecification{}.Offset(from)).SetCRCCheck(true)
		return environment.NewConsumer(reader.Lane.Topic, func(context stream.ConsumerContext, each *amqp.Message) {
			offset := context.Consumer.GetOffset()
			lastOffset.Store(offset)
			heardAt.Store(int64(now()))
			id := idIn(slices.Concat(each.Data...))
			record("deliver", event{"lane": lane, "id": id, "subscription": name, "session": session, "offset": offset, "from": from})
		}, options)
	}, func(consumer *stream.Consumer) error {
		closed := consumer.NotifyClose()
		for heardAt.Store(int64(now())); now() < time.Duration(heardAt.Load())+silence(); {
			select {
			case event := <-closed:
				return errors.New(event.Reason)
			case <-time.After(untilBeat()):
			}
		}
		return errSilence
	})
}
