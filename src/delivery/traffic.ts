/** What consumers have taken and answered, under the names that RabbitMQ's API has for each. */
export class Traffic {
  deliver = 0;
  deliver_no_ack = 0;
  get = 0;
  get_no_ack = 0;
  get_empty = 0;
  redeliver = 0;
  ack = 0;

  counters(): Record<string, number> {
    const { deliver, deliver_no_ack, get, get_no_ack, get_empty, redeliver, ack } = this;
    const deliver_get = deliver + deliver_no_ack + get + get_no_ack;
    return { deliver, deliver_no_ack, get, get_no_ack, get_empty, redeliver, ack, deliver_get };
  }
}
