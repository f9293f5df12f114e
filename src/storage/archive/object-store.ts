/** What the archive needs of a store such as S3. Keys are below the archive's prefix. */
export interface ObjectStore {
  /** Such as `s3://bucket/prefix`. */
  readonly url: string;
  put(key: string, size: number, body: AsyncIterable<Buffer>, signal: AbortSignal): Promise<void>;
  /** A range of an object's bytes. Throws `DamageError` if there is no such object. */
  get(key: string, from: number, to: number, signal: AbortSignal): Promise<AsyncIterable<Uint8Array>>;
  /** The object may be missing. */
  remove(key: string, signal: AbortSignal): Promise<void>;
  list(prefix: string, signal: AbortSignal): AsyncIterable<{ readonly key: string; readonly size: number }>;
  close(): void;
}
