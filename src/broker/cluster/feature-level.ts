// A cluster writes nothing that one of its nodes could not read. docs/reference/cluster.md lists what each level brings.
import { RefusedError, StorageError } from '../../support/errors.ts';
import type { NodeList } from './nodes.ts';

export type FeatureLevels = Pick<NodeList, 'featureLevel' | 'nodes'>;

export const FeatureLevel = {
  /** That of version 0.1.0, which records no level. */
  first: 1,
  sealedSegments: 2,
} as const;

/** The highest level that this node reads. */
export const OWN_FEATURE_LEVEL = FeatureLevel.sealedSegments;

export function checkFeatureLevel(level: number): void {
  if (level <= OWN_FEATURE_LEVEL) return;
  throw new StorageError(
    `the cluster is at feature level ${level}, and this Keyway reads up to level ${OWN_FEATURE_LEVEL}: upgrade it`,
  );
}

/** Whether a node of the first level could not compile the pattern: it knew only a leading `(?i)` and the anchors of PCRE. */
function hasNewSyntax(pattern: string): boolean {
  const body = pattern.replace(/^\(\?i\)/, '').replaceAll(/\\[^EpPQx]/gs, '_');
  return /\\[EpPQ]|\\x\{|\[:\^?[a-z]+:]|\(\?[a-zA-Z#-]|[*+?}]\+/.test(body);
}

/** Call this before storing patterns. Values that are not text are passed over. */
export function checkPatternsAreReadable(cluster: NodeList, ...patterns: unknown[]): void {
  if (cluster.featureLevel !== FeatureLevel.first) return;
  if (patterns.some((pattern) => typeof pattern === 'string' && hasNewSyntax(pattern)))
    checkUpgraded(cluster, "given a pattern in PCRE's own syntax");
}

/** For a request that a node of the first level would never answer. `action` follows "the cluster cannot be". */
export function checkUpgraded({ featureLevel, nodes }: FeatureLevels, action: string): void {
  if (featureLevel !== FeatureLevel.first) return;
  const names = nodes.flatMap((node) => (node.featureLevel === FeatureLevel.first ? `'${node.name}'` : []));
  throw new RefusedError(
    'unavailable',
    `the cluster cannot be ${action} until every node has been upgraded, and these have not: ${names.join(', ')}`,
  );
}

/** A node of the first level would delete a virtual host in spite of its protection. */
export function checkProtectable(cluster: FeatureLevels, isProtected: boolean | undefined): void {
  if (isProtected) checkUpgraded(cluster, 'given a virtual host that is protected from deletion');
}
