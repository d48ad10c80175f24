// Threads that receive ranges into shared memory. They decide nothing: the main thread says where each request goes and
// with which headers, judges the answer, and asks again.
import { MessageChannel, type MessagePort } from 'node:worker_threads';
import { interrupted } from '../../errors.js';
import { Pool } from '../../threads/pool.js';
import type { Delivery, Download, Downloaders } from '../download.js';
import type { DownloadResult, NumberedDownload } from './download-worker.js';
import { TransferFailure } from './reply.js';

interface Awaited {
  resolve(delivery: Delivery): void;
  reject(error: unknown): void;
}

/** Its one task is to serve a port, since a pool's tasks take turns and downloads must not. */
class DownloadThread {
  readonly awaited = new Map<number, Awaited>();
  readonly #pool = new Pool<MessagePort, void>(new URL('./download-worker.js', import.meta.url), 1);
  readonly #port: MessagePort;
  #nextId = 0;
  #ending: { readonly error: unknown } | undefined;

  constructor() {
    const { port1, port2 } = new MessageChannel();
    this.#port = port1.on('message', (result: DownloadResult) => this.#settle(result));
    this.#pool.run(port2, [port2]).catch((error: unknown) => {
      this.#ending = { error };
      for (const { reject } of this.awaited.values()) reject(error);
    });
  }

  async download(download: Download, signal: AbortSignal): Promise<Delivery> {
    if (this.#ending) throw this.#ending.error;
    const id = this.#nextId++;
    const abort = (): void => this.awaited.get(id)?.reject(interrupted());
    signal.addEventListener('abort', abort);
    try {
      return await new Promise((resolve, reject) => {
        this.awaited.set(id, { resolve, reject });
        this.#port.postMessage({ id, ...download } satisfies NumberedDownload);
      });
    } finally {
      this.awaited.delete(id);
      signal.removeEventListener('abort', abort);
    }
  }

  async close(): Promise<void> {
    await this.#pool.close();
    this.#port.close();
  }

  #settle(result: DownloadResult): void {
    const awaited = this.awaited.get(result.id);
    if ('delivery' in result) awaited?.resolve(result.delivery);
    else awaited?.reject(new TransferFailure(result.failure.message, result.failure.details));
  }
}

export class DownloadThreads implements Downloaders {
  readonly #threads: readonly DownloadThread[];

  constructor(threads: number) {
    this.#threads = Array.from({ length: threads }, () => new DownloadThread());
  }

  download(download: Download, signal: AbortSignal): Promise<Delivery> {
    const leastBusy = this.#threads.reduce((a, b) => (b.awaited.size < a.awaited.size ? b : a));
    return leastBusy.download(download, signal);
  }

  async close(): Promise<void> {
    await Promise.all(this.#threads.map((thread) => thread.close()));
  }
}
