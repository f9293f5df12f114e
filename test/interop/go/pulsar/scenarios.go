package main

import (
	"bytes"
	"slices"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

var compressions = []pulsar.CompressionType{pulsar.NoCompression, pulsar.LZ4, pulsar.ZLib, pulsar.ZSTD, pulsar.SNAPPY}

var scenarios = map[string]func(scene){
	"exclusiveAdmitsOneConsumerAndAcksCumulatively": func(s scene) {
		consumer := s.consumer(pulsar.ConsumerOptions{AckWithResponse: true})
		_, err := s.subscribe(pulsar.ConsumerOptions{})
		expectRefusal("ConsumerBusy", err)
		s.send(s.unbatched(), 0, 10)
		for range 6 {
			must(consumer.Receive(s))
		}
		check(consumer.AckCumulative(must(consumer.Receive(s))))
		consumer.Close()
		expect(numbers(7, 10), s.backlog())
	},

	"failoverHandsOverAtTheFirstUnackedMessage": func(s scene) {
		primary := s.consumer(pulsar.ConsumerOptions{Type: pulsar.Failover, Name: "a"})
		standby := s.consumer(pulsar.ConsumerOptions{Type: pulsar.Failover, Name: "b"})
		s.send(s.unbatched(), 0, 10)
		expect(numbers(0, 4), s.take(primary, 4))
		primary.Close()
		expect(numbers(4, 10), s.take(standby, 6))
	},

	"sharedSpreadsWorkAndReassignsWhatALeaverHeld": func(s scene) {
		options := pulsar.ConsumerOptions{Type: pulsar.Shared, ReceiverQueueSize: 2}
		stayer, leaver := s.consumer(options), s.consumer(options)
		s.send(s.unbatched(), 0, 50)
		must(leaver.Receive(s))
		leaver.Close()
		expect(numbers(0, 50), slices.Sorted(slices.Values(s.take(stayer, 50))))
	},

	"keySharedSplitsMixedBatchesAndAcksClearThem":           func(s scene) { splitMixedBatches(s, false) },
	"keySharedSplitsMixedBatchesAndBatchIndexAcksClearThem": func(s scene) { splitMixedBatches(s, true) },

	"everyCompressionWorksBatchedOrNot": func(s scene) {
		consumer := s.consumer(pulsar.ConsumerOptions{})
		for _, compression := range compressions {
			for _, unbatched := range []bool{true, false} {
				s.send(s.producer(pulsar.ProducerOptions{CompressionType: compression, DisableBatching: unbatched}), 0, 20)
				expect(numbers(0, 20), s.take(consumer, 20))
			}
		}
	},

	"batchIndexAcksLeaveTheRestOfABatch": func(s scene) {
		s.send(s.producer(pulsar.ProducerOptions{}), 0, 100)
		consumer := s.consumer(pulsar.ConsumerOptions{Type: pulsar.Shared, EnableBatchIndexAcknowledgment: true})
		s.take(consumer, 70)
		must(consumer.Receive(s))
		s.take(consumer, 29)
		consumer.Close()
		expect([]int{70}, s.backlog())
	},

	"readersStartAtEitherEndOrInsideABatch": func(s scene) {
		expect(nil, s.readToEnd(s.reader(pulsar.EarliestMessageID())))
		producer := s.producer(pulsar.ProducerOptions{})
		ids := s.send(producer, 0, 5)
		latest := s.reader(pulsar.LatestMessageID())
		s.send(producer, 5, 10)
		expect(5, numberIn(must(latest.Next(s))))
		expect(numbers(0, 10), s.readToEnd(s.reader(pulsar.EarliestMessageID())))
		expect(numbers(3, 10), s.readToEnd(s.reader(ids[2])))
	},

	"theIdOfAMessageSplitOutOfABatchIsAPlaceToStartFrom": func(s scene) {
		owner := s.consumer(pulsar.ConsumerOptions{Type: pulsar.KeyShared, Name: "consumerName-0"})
		other := s.consumer(pulsar.ConsumerOptions{Type: pulsar.KeyShared, Name: "consumerName-1"})
		s.send(s.producer(pulsar.ProducerOptions{}), 0, 10)
		third := must(owner.Receive(s))
		expect(3, numberIn(third))
		owner.Close()
		other.Close()
		expect(numbers(4, 10), s.readToEnd(s.reader(third.ID())))
		consumer := s.consumer(pulsar.ConsumerOptions{StartMessageIDInclusive: true, AckWithResponse: true})
		s.take(consumer, 10)
		check(consumer.Seek(third.ID()))
		expect(numbers(3, 10), s.take(consumer, 7))
	},

	"aConsumerSeeksByIdAndByTime": func(s scene) {
		producer := s.unbatched()
		ids := s.send(producer, 0, 5)
		time.Sleep(5 * time.Millisecond) // Publish times are in milliseconds.
		moment := time.Now()
		s.send(producer, 5, 10)
		consumer := s.consumer(pulsar.ConsumerOptions{StartMessageIDInclusive: true, AckWithResponse: true})
		s.take(consumer, 10)
		check(consumer.SeekByTime(moment))
		expect(numbers(5, 10), s.take(consumer, 5))
		check(consumer.Seek(ids[2]))
		expect(numbers(2, 10), s.take(consumer, 8))
	},

	"nacksCountUpToTheDeadLetterTopic": func(s scene) {
		dead := s
		dead.topic += "-dead"
		policy := &pulsar.DLQPolicy{MaxDeliveries: 3, DeadLetterTopic: dead.topic}
		consumer := s.consumer(pulsar.ConsumerOptions{Type: pulsar.Shared, DLQ: policy})
		s.send(s.unbatched(), 7, 8)
		for count := range uint32(3) {
			message := must(consumer.Receive(s))
			expect(count, message.RedeliveryCount())
			consumer.Nack(message)
		}
		expect([]int{7}, dead.take(dead.consumer(pulsar.ConsumerOptions{}), 1))
	},

	"chunkingCarriesMoreThanTheLargestMessage": func(s scene) {
		large := bytes.Repeat([]byte("0123456789"), 2<<20)
		producer := s.producer(pulsar.ProducerOptions{DisableBatching: true, EnableChunking: true})
		must(producer.Send(s, &pulsar.ProducerMessage{Payload: large}))
		consumer := s.consumer(pulsar.ConsumerOptions{Type: pulsar.Shared})
		message := must(consumer.Receive(s))
		expect(true, bytes.Equal(large, message.Payload()))
		check(consumer.Ack(message))
		consumer.Close()
		expect(nil, s.backlog())
	},

	"aSchemaEvolvesAndAnIncompatibleOneIsRefused": func(s scene) {
		type order struct {
			ID   int    `avro:"id"`
			Note string `avro:"note"`
		}
		schema := func(fields string) pulsar.Schema {
			return pulsar.NewAvroSchema(`{"type":"record","name":"Order","fields":[`+fields+`]}`, nil)
		}
		older := schema(`{"name":"id","type":"int"}`)
		newer := schema(`{"name":"id","type":"int"},{"name":"note","type":"string","default":""}`)
		producer := s.producer(pulsar.ProducerOptions{Schema: older, DisableBatching: true})
		must(producer.Send(s, &pulsar.ProducerMessage{Value: order{ID: 1}}))
		must(producer.Send(s, &pulsar.ProducerMessage{Value: order{2, "gift"}, Schema: newer}))

		consumer := s.consumer(pulsar.ConsumerOptions{Schema: newer})
		for _, expected := range []order{{ID: 1}, {2, "gift"}} {
			var actual order
			check(must(consumer.Receive(s)).GetSchemaValue(&actual))
			expect(expected, actual)
		}
		_, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: s.topic, Schema: schema(`{"name":"id","type":"string"}`)})
		expectRefusal("IncompatibleSchema", err)
	},
}

func splitMixedBatches(s scene, batchIndexAcks bool) {
	owner := func(name string) pulsar.Consumer {
		return s.consumer(pulsar.ConsumerOptions{Type: pulsar.KeyShared, Name: name, EnableBatchIndexAcknowledgment: batchIndexAcks})
	}
	first, second := owner("consumerName-0"), owner("consumerName-1")
	sent := byKey(numbers(0, 200))
	for _, compression := range compressions {
		s.send(s.producer(pulsar.ProducerOptions{CompressionType: compression}), 0, 200)
		expect(sent[120:], byKey(s.take(first, 80)))
		expect(sent[:120], byKey(s.take(second, 120)))
	}
	first.Close()
	second.Close()
	expect(nil, s.backlog())
}

// Keeps the order within each key.
func byKey(numbers []int) []int {
	slices.SortStableFunc(numbers, func(a, b int) int { return a%5 - b%5 })
	return numbers
}
