import type { Broker } from '../broker/broker.ts';
import { describeError } from '../support/errors.ts';

/** Finishes or discards the import that an earlier run left, and from then on any import that a node abandons. */
export async function resumeImports(broker: Broker): Promise<void> {
  const { importIntent, logger } = broker;
  const resume = async (): Promise<void> => {
    if (!importIntent.isAbandoned) return;
    try {
      const { resumeImport } = await import('../broker/definitions/import.ts');
      await resumeImport(broker);
    } catch (error) {
      logger.warn({ cause: describeError(error) }, 'cannot finish an interrupted import yet');
    }
  };
  importIntent.onReview = () => void resume();
  await resume();
}
