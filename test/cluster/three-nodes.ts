// Three nodes in this process, on NATS servers that a whole test file shares.
import { after } from 'node:test';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { connect, openChannel } from '../support/amqp.ts';
import { startNats } from '../support/cluster.ts';
import { temporaryDirectory } from '../support/serve.ts';

const { natsUrls, monitorUrls } = await startNats({ after });
let clusters = 0;

class Node {
  constructor(t, settings, sizes) {
    Object.assign(this, { t, settings, sizes, name: settings.node });
  }

  get broker() {
    return this.server.broker;
  }

  get vhost() {
    return this.broker.vhosts.get('/');
  }

  async start() {
    this.server = await Server.start(this.settings, { sizes: this.sizes });
    this.connection = await connect(this.t, this.server.amqpUrl);
    this.channel = await openChannel(this.connection);
    return this;
  }

  stop() {
    return this.server.close();
  }

  /** Declares a queue that is on this node. */
  async declare(name, type, more) {
    const all = { 'x-queue-type': type, 'x-queue-leader-locator': 'client-local', ...more };
    await this.channel.assertQueue(name, { arguments: all });
  }
}

export async function threeNodes(t, sizes, settings) {
  const cluster = `cluster-${++clusters}`;
  const nodes = ['a', 'b', 'c'].map(
    (node) =>
      new Node(
        t,
        {
          ...embeddedDefaults(),
          ...settings,
          nats: natsUrls,
          natsMonitor: monitorUrls,
          cluster,
          node,
          dataDir: temporaryDirectory(),
        },
        sizes,
      ),
  );
  t.after(() => Promise.all(nodes.map((node) => node.stop())));
  return Promise.all(nodes.map((node) => node.start()));
}
