// Makes the requests that come through a port, many at once, and puts the body of each range in shared memory.
import { once } from 'node:events';
import type { MessagePort } from 'node:worker_threads';
import { serve } from '../../threads/serve.js';
import type { Delivery, Download, FailureData } from '../download.js';
import { Connections } from './connections.js';
import { Reply, TransferFailure } from './reply.js';

export interface NumberedDownload extends Download {
  readonly id: number;
}

/** A failure here came before any answer. */
export type DownloadResult = { readonly id: number } & (
  | { readonly delivery: Delivery }
  | { readonly failure: FailureData }
);

const PARTIAL_CONTENT = 206;

const connections = new Connections();

/** Any other error ends the thread, and so the job. */
function asData(error: unknown): FailureData {
  if (!(error instanceof TransferFailure)) throw error;
  return { message: error.message, details: error.details };
}

async function deliver({ request, target }: Download): Promise<Delivery> {
  const response = await connections.send(request);
  const { statusCode, headers } = response;
  const reply = new Reply({ url: new URL(request.url) }, response);
  let bytes = 0;
  const gained = (count: number): void => {
    bytes += count;
  };
  if (statusCode !== PARTIAL_CONTENT) {
    reply.discard();
    return { statusCode, headers, bytes };
  }
  const failure = await reply.fill(target, gained).then(() => undefined, asData);
  return { statusCode, headers, bytes, failure };
}

export default serve(async (port: MessagePort): Promise<void> => {
  const answer = (result: DownloadResult): void => port.postMessage(result);
  port.on('message', (download: NumberedDownload) => {
    const { id } = download;
    deliver(download).then(
      (delivery) => answer({ id, delivery }),
      (error: unknown) => answer({ id, failure: asData(error) }),
    );
  });
  await once(port, 'close');
});
