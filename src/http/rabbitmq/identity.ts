/** The version whose API this is. Clients choose routes and fields by it. */
export const RABBITMQ_VERSION = '4.3.0';
