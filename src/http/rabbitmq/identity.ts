import { hostname } from 'node:os';

export const NODE = `keyway@${hostname().split('.')[0]}`;

/** The version whose API this is. Clients choose routes and fields by it. */
export const RABBITMQ_VERSION = '4.3.0';
