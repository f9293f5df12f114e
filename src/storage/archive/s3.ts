import { Readable } from 'node:stream';
import { DamageError, describeError, StorageError } from '../../support/errors.ts';
import type { ObjectStore } from './object-store.ts';

/** Stores other than AWS's have no regions, but a signature must name a region. */
const REGION_OF_OTHER_STORES = 'us-east-1';
const LONGEST_DETAIL = 200;

/** Causes by the error's name or code. The store's own words for these can quote the credentials, so they are left out. */
const CAUSES: readonly (readonly [RegExp, string])[] = [
  [
    /^(InvalidAccessKeyId|SignatureDoesNotMatch|InvalidToken|ExpiredToken|InvalidSecurity|AuthorizationHeaderMalformed)$/,
    'it refuses the credentials',
  ],
  [/^(AccessDenied|AllAccessDisabled|Forbidden)$/, 'it denies access to these credentials'],
  [/^CredentialsProviderError$/, "no credentials were found, in any place where AWS's tools look"],
  [/^NoSuchBucket$/, 'there is no such bucket'],
  [/^PermanentRedirect$/, 'the bucket is in another region than AWS_REGION says'],
  [/^ECONNREFUSED$/, 'the connection was refused'],
  [/^(ECONNRESET|EPIPE)$/, 'the connection was broken'],
  [/^(ENOTFOUND|EAI_AGAIN)$/, "its host's name cannot be resolved"],
];

/** `url` is `s3://BUCKET` or `s3://BUCKET/PREFIX`. Nothing is sent until the first request. */
export async function openS3(url: string, endpoint: string | undefined): Promise<ObjectStore> {
  // Otherwise the SDK warns, outside the log, that its later versions will drop Node 20.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
  const sdk = await import('@aws-sdk/client-s3');
  const [Bucket, ...folders] = url.slice('s3://'.length).split('/');
  const root = folders.map((folder) => `${folder}/`).join('');
  const ignore = (): void => {};
  const client = new sdk.S3Client({
    ...(endpoint !== undefined && {
      endpoint,
      forcePathStyle: true,
      region: process.env.AWS_REGION || process.env.AWS_DEFAULT_REGION || REGION_OF_OTHER_STORES,
    }),
    // Segments have checksums of their own, and many stores lack the SDK's.
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
    logger: { debug: ignore, info: ignore, warn: ignore, error: ignore },
  });

  return {
    url,
    async put(key, size, body, signal) {
      const Body = Readable.from(body, { objectMode: false });
      // The SDK pipes the body, so by itself it would wait for ever for the rest of a body that has failed.
      const failure = new AbortController();
      Body.on('error', (error) => failure.abort(error));
      const abortSignal = AbortSignal.any([signal, failure.signal]);
      try {
        const command = new sdk.PutObjectCommand({ Bucket, Key: root + key, Body, ContentLength: size });
        await client.send(command, { abortSignal });
      } catch (error) {
        throw failure.signal.aborted ? failure.signal.reason : explained(error);
      } finally {
        Body.destroy();
      }
    },
    async get(key, from, to, abortSignal) {
      const command = new sdk.GetObjectCommand({ Bucket, Key: root + key, Range: `bytes=${from}-${to - 1}` });
      const { Body } = await client.send(command, { abortSignal }).catch(rethrowExplained);
      return piecesOf(Body as Readable);
    },
    async remove(key, abortSignal) {
      await client
        .send(new sdk.DeleteObjectCommand({ Bucket, Key: root + key }), { abortSignal })
        .catch((error: unknown) => (codeOf(error) === 'NoSuchKey' ? undefined : rethrowExplained(error)));
    },
    async *list(prefix, abortSignal) {
      const pages = sdk.paginateListObjectsV2({ client }, { Bucket, Prefix: root + prefix }, { abortSignal });
      try {
        for await (const { Contents = [] } of pages)
          for (const { Key, Size } of Contents) yield { key: Key!.slice(root.length), size: Size! };
      } catch (error) {
        throw explained(error);
      }
    },
    close: () => client.destroy(),
  };
}

async function* piecesOf(body: Readable): AsyncGenerator<Uint8Array> {
  try {
    yield* body;
  } catch (error) {
    throw explained(error);
  }
}

function codeOf(error: unknown): string {
  const { code, name } = error as { code?: unknown; name?: unknown };
  return String(code ?? name);
}

function explained(error: unknown): StorageError {
  const code = codeOf(error);
  if (code === 'NoSuchKey') return new DamageError('the object is missing');
  if (code === 'InvalidRange') return new DamageError('the object is shorter than it was written');
  const [, cause] = CAUSES.find(([codes]) => codes.test(code)) ?? [];
  if (cause !== undefined) return new StorageError(`${cause} (${code})`);
  const status = (error as { $metadata?: { httpStatusCode?: number } }).$metadata?.httpStatusCode;
  const detail = describeError(error).split('\n')[0].slice(0, LONGEST_DETAIL);
  return new StorageError(status === undefined ? detail : `it answers ${status} ${code}: ${detail}`);
}

function rethrowExplained(error: unknown): never {
  throw explained(error);
}
