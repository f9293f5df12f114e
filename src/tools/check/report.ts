import { join } from 'node:path';
import { counted } from '../../support/counted.ts';
import type { LogFindings } from './logs.ts';
import { describeLog, type LogOwner } from './owner.ts';
import { UNPLACED } from './salvage-directory.ts';

interface LostMessages extends Partial<Omit<LogOwner, 'durability'>> {
  readonly log: number;
  readonly messages: number;
  readonly offsets: LogFindings['lost'];
  readonly mayLackFrom: LogFindings['mayLackFrom'];
}

export interface CheckReport {
  readonly directory: string;
  /** What is wrong with the files. If the list is empty, a broker opens the directory whole. */
  readonly damage: string[];
  /** Messages that are intact. A message counts once for each queue that has it. */
  kept: number;
  readonly lost: LostMessages[];
  /** Sound messages whose queue or offset cannot be told. */
  unplaced: number;
  /** The size of the objects in the archive, if no archive was named. Their messages count as kept. */
  uncheckedBytes: number;
  readonly notes: string[];
  readonly salvagedTo: string | undefined;
}

export function formatReport(report: CheckReport): string[] {
  const { directory, damage, kept, lost, unplaced, uncheckedBytes, notes, salvagedTo } = report;
  const lines = [
    ...damage.map((fault) => `damage: ${fault}`),
    ...lost.flatMap((loss) => [...lossLines(loss)]),
    ...notes.map((note) => `note: ${note}`),
  ];
  if (unplaced > 0) {
    const where =
      salvagedTo === undefined ? `a salvage writes them to ${UNPLACED}` : `see ${join(salvagedTo, UNPLACED)}`;
    lines.push(`unplaced: ${counted(unplaced, 'message')} can be read but not put back in place; ${where}`);
  }
  const messages = counted(kept, 'message');
  const isWhole = uncheckedBytes === 0;
  if (!isWhole)
    lines.push(`not checked: ${counted(uncheckedBytes, 'byte')} in the archive; add --archive to check them`);
  if (damage.length === 0) {
    lines.push(
      isWhole
        ? `${directory} is sound, and holds ${messages}.`
        : `The files in ${directory} are sound. With the archive, it should hold ${messages}.`,
    );
  } else {
    const gone = lost.reduce((sum, loss) => sum + loss.messages, 0);
    const isExact = lost.every(({ mayLackFrom }) => mayLackFrom === undefined);
    const intact = isWhole ? 'intact' : 'intact or in the archive';
    lines.push(`${directory} is damaged: ${messages} ${intact}, ${isExact ? '' : 'at least '}${gone} lost.`);
  }
  if (salvagedTo !== undefined) lines.push(`Saved ${messages} to ${salvagedTo}.`);
  else if (damage.length > 0) lines.push('Add --salvage to save what is intact into a new directory.');
  return lines;
}

function* lossLines(loss: LostMessages): Generator<string> {
  const { messages, offsets, mayLackFrom } = loss;
  const ranges = offsets.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(', ');
  if (messages > 0)
    yield `lost: ${describeLog(loss.log, loss)}: ${counted(messages, 'message')}, at ${messages > 1 ? 'offsets' : 'offset'} ${ranges}`;
  if (mayLackFrom !== undefined)
    yield `perhaps lost: ${describeLog(loss.log, loss)}: messages from offset ${mayLackFrom}; if so, later ones may have moved down`;
}
