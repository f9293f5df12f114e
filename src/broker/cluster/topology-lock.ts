/** Lets one node at a time change the topology. An edit is the time for which a node holds this lock. */
export interface TopologyLock {
  /** Runs `change` while this node holds the lock and has seen every earlier change. */
  edit<Result>(change: () => Result | Promise<Result>): Promise<Result>;
  /** For a change that no caller awaits. The change is made at once if possible, and `synced` waits for it. */
  editSoon(change: () => void): void;
  /** Resolves when every change to the topology so far is durable, and in force on every running node. */
  synced(): Promise<void>;
  /** As `synced`, but need not wait for this node's changes to other keys of the topology. */
  syncedFor(key: string): Promise<void>;
  /** Await this before changing `items` queues or bindings in one turn, so that the pause is not taken for a crash. */
  excusePause(items: number): Promise<void>;
}
