// How Pulsar's names map to Keyway's, for the broker and for the command that migrates from Pulsar.
import { RefusedError } from './errors.ts';

export const DEFAULT_VHOST = '/';
export const DEFAULT_NAMESPACE = 'public/default';
const NAMESPACE = /^[-=:.\w]+\/[-=:.\w]+$/;
export const PARTITION_SUFFIX = /(?<=.)-partition-(0|[1-9]\d{0,8})$/;

/** For a name that ends like a partition's, the name of its partitioned topic. */
export function withoutPartition(name: string): string {
  return name.replace(PARTITION_SUFFIX, '');
}

export function vhostOfNamespace(namespace: string): string {
  if (!NAMESPACE.test(namespace) || namespace.length > 255)
    throw new RefusedError('invalid-name', `'${namespace}' is not TENANT/NAMESPACE`);
  return namespace === DEFAULT_NAMESPACE ? DEFAULT_VHOST : namespace;
}

/** Only a virtual host named TENANT/NAMESPACE, or `/`, is a namespace. */
export function namespaceOfVhost(vhost: string): string | undefined {
  if (vhost === DEFAULT_VHOST) return DEFAULT_NAMESPACE;
  return NAMESPACE.test(vhost) && vhost !== DEFAULT_NAMESPACE ? vhost : undefined;
}
