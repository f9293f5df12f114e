declare module 'fs-native-extensions' {
  /** Takes an exclusive lock on an open file, or returns false if another holds it. */
  export function tryLock(descriptor: number): boolean;
}
