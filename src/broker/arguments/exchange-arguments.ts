import { type Check, exchangeName } from './checks.ts';

/** The arguments that an exchange of any type takes, and that a policy can give it. */
export const EXCHANGE_ARGUMENTS: Record<string, Check> = {
  'alternate-exchange': exchangeName('alternate-exchange'),
};
