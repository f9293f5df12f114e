declare module 'fs-native-extensions' {
  /** Locks an open file, or returns false if another's lock is in the way. */
  export function tryLock(descriptor: number, options: { shared: boolean }): boolean;
}
