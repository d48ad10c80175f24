// Serves a folder as the loopback Hub, once for each latency in milliseconds, and sends the addresses to its parent.
import { startHub } from '../test/support/hub-server.js';

const [folder, ...latencies] = process.argv.slice(2);
const hubs = await Promise.all(latencies.map((latency) => startHub(folder, { latencyMs: Number(latency) })));
process.on('disconnect', () => process.exit());
process.send(hubs.map(({ url }) => url));
