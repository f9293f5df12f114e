// Load from Pulsar's own Go client: it publishes numbered messages, awaits every receipt, and reads them all back.
//
// So that whoever runs it can meter the publishing alone, it waits for a line on stdin before each of the two
// phases. It prints a line once it is connected, and its own CPU time, in microseconds, at the last receipt.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
)

const (
	bodySize = 200
	// As many as the AMQP workloads leave unconfirmed.
	window   = 5000
	patience = 2 * time.Minute
)

var filler = bytes.Repeat([]byte("pulsar"), bodySize)[:bodySize]

func main() {
	url := flag.String("url", "", "the broker")
	topic := flag.String("topic", "", "a topic that is empty")
	count := flag.Int("count", 0, "messages to publish")
	batched := flag.Bool("batched", false, "use the client's default batching")
	flag.Parse()
	log.SetFlags(0)
	// The client allocates for every message, and at the default its collector takes much of its time.
	debug.SetGCPercent(800)

	client := must(pulsar.NewClient(pulsar.ClientOptions{URL: *url, Logger: pulsarlog.DefaultNopLogger()}))
	defer client.Close()
	producer := must(client.CreateProducer(pulsar.ProducerOptions{
		Topic: *topic, DisableBatching: !*batched, MaxPendingMessages: window,
	}))
	// Pulsar keeps only the messages that some subscription has yet to ack.
	keep := pulsar.ConsumerOptions{Topic: *topic, SubscriptionName: "keep"}
	must(client.Subscribe(keep)).Close()
	fmt.Println("connected")

	cues := bufio.NewReader(os.Stdin)
	must(cues.ReadString('\n'))
	before := cpuTime()
	publish(producer, *count)
	fmt.Println((cpuTime() - before).Microseconds())

	must(cues.ReadString('\n'))
	producer.Close()
	readBack(client, *topic, *count)
	check(must(client.Subscribe(keep)).Unsubscribe())
}

func publish(producer pulsar.Producer, count int) {
	var receipts sync.WaitGroup
	receipts.Add(count)
	onReceipt := func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
		check(err)
		receipts.Done()
	}
	for sequence := range count {
		producer.SendAsync(context.Background(), &pulsar.ProducerMessage{Payload: body(sequence)}, onReceipt)
	}
	check(producer.FlushWithCtx(context.Background()))
	receipts.Wait()
}

func readBack(client pulsar.Client, topic string, count int) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	reader := must(client.CreateReader(pulsar.ReaderOptions{
		Topic: topic, StartMessageID: pulsar.EarliestMessageID(), ReceiverQueueSize: window,
	}))
	defer reader.Close()
	for sequence := range count {
		if !bytes.Equal(must(reader.Next(ctx)).Payload(), body(sequence)) {
			log.Fatalf("message %d was lost, reordered or damaged", sequence)
		}
	}
	if reader.HasNext() {
		log.Fatal("the topic holds more messages than were published")
	}
}

func body(sequence int) []byte {
	payload := bytes.Clone(filler)
	binary.BigEndian.PutUint32(payload, uint32(sequence))
	return payload
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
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
