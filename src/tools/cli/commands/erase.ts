import type { ErasedJson } from '../../../http/answers.ts';
import type { ClientCommand } from '../client/command.ts';
import { runJob } from '../client/job.ts';

export const ERASE_COMMAND: ClientCommand = {
  usage: 'erase',
  summary: 'rewrite storage until no acked or deleted body is left in it',
  help: 'It covers every virtual host, every node and the archive. Clients go on meanwhile, and no live message changes.',
  async run(context) {
    const erased = await runJob<ErasedJson>(context, 'Erasing', 'POST', '/keyway/erase');
    const list = (places: string[]): string[] => places.map((place) => `  - ${place}`);
    const lines = [
      `No body that was acked, purged, expired or deleted before ${erased.before} is left in:`,
      ...list(erased.erasedFrom),
      'This does not cover:',
      ...list(erased.notCovered),
    ];
    if (context.out.style.isJson) context.out.json(erased);
    else for (const line of lines) context.out.say(line);
  },
};
