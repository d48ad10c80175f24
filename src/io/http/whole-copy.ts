import { throwIfAborted } from '../../errors.js';
import { endedEarly, TransferFailure } from './failure.js';
import type { RemoteFile } from './remote-file.js';
import { Spool } from './spool.js';

/** Serves reads of a small file, or one whose server ignores ranges, from one download that goes only as far as they need. */
export class WholeCopy {
  readonly #file: RemoteFile;
  readonly #spool: Spool;
  #download: AsyncGenerator<void, void> | undefined;
  #advancing: Promise<void> | undefined;
  #failure: unknown;

  constructor(file: RemoteFile) {
    const { name } = file.description;
    const problem = `The server of ${name} ignores range requests, so the file is downloaded to a temporary copy.`;
    const message = `${problem} This may need as much free space in the temporary folder as the file is large.`;
    this.#file = file;
    this.#spool = new Spool(file.memoryLimit, () => file.client.warn({ code: 'range-unsupported', message }));
  }

  async read(offset: number, target: Uint8Array): Promise<void> {
    while (this.#spool.size < offset + target.length) await this.#advance();
    throwIfAborted(this.#file.client.signal);
    this.#spool.read(offset, target);
  }

  /** Where the server states no length, only the end of the download tells it. */
  async measure(): Promise<number> {
    while (this.#file.size === undefined) await this.#advance();
    return this.#file.size;
  }

  close(): void {
    this.#spool.close();
  }

  /** All waiting reads share one step. */
  #advance(): Promise<void> {
    const { client, description } = this.#file;
    this.#advancing ??= client
      .retrying(description.location, () => this.#step())
      .finally(() => {
        this.#advancing = undefined;
      });
    return this.#advancing;
  }

  async #step(): Promise<void> {
    if (this.#failure) throw this.#failure;
    this.#download ??= this.#downloadFromStart();
    try {
      await this.#download.next();
    } catch (error) {
      this.#download = undefined;
      // After a full disk or a changed file, the copy cannot be trusted to go on.
      if (!(error instanceof TransferFailure)) this.#failure = error;
      throw error;
    }
  }

  /** Pauses after each gain. A restarted download passes over the bytes that are already held. */
  async *#downloadFromStart(): AsyncGenerator<void, void> {
    const file = this.#file;
    const reply = await file.requestWhole();
    let received = 0;
    for await (const chunk of reply.chunks()) {
      throwIfAborted(file.client.signal);
      const fresh = chunk.subarray(this.#spool.size - received);
      received += chunk.length;
      if (received > (file.size ?? Infinity)) throw file.changed(`${received} bytes or more`, `a size of ${file.size}`);
      if (fresh.length === 0) continue;
      this.#spool.append(fresh);
      yield;
    }
    if (received < (file.size ?? this.#spool.size)) throw endedEarly();
    file.size = received;
  }
}
