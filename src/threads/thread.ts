// What each of a Pool's threads runs: it answers every task in turn, with the default export of the pool's module.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';

const port = parentPort as MessagePort;
const { default: answer } = (await import(workerData)) as { default: (task: unknown) => Promise<unknown> };
port.postMessage('loaded');
port.on('message', async (task) => port.postMessage(await answer(task)));
