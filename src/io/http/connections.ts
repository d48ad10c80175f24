// One thread's kept-alive connections, direct or through a proxy.
import { Agent, type Dispatcher, Pool, ProxyAgent } from 'undici';
import type { HttpRequest } from '../download.js';
import { connectionFailure, proxyRefusal } from './reply.js';
import { basicAuthorization } from './url.js';

const KEEP_ALIVE_MS = 30_000;

/**
 * Opens tunnels, and words their failures itself: undici hides the status of a refusal,
 * and reconnects for ever, without a pause, to a proxy that hangs up.
 */
function tunnelOpener(proxy: URL, options: Pool.Options): Dispatcher {
  const pool = new Pool(proxy.origin, options);
  const connect = pool.connect.bind(pool);
  const openTunnel = async (request: Dispatcher.ConnectOptions): Promise<Dispatcher.ConnectData> => {
    const tunnel = await connect(request).catch((error: unknown) => {
      const wasDropped = error instanceof Error && 'code' in error && error.code === 'UND_ERR_SOCKET';
      throw wasDropped ? connectionFailure(error, `the proxy ${proxy.host}`, true) : error;
    });
    tunnel.socket.on('error', () => undefined);
    if (tunnel.statusCode === 200) return tunnel;
    tunnel.socket.destroy();
    throw proxyRefusal(tunnel.statusCode);
  };
  return Object.assign(pool, { connect: openTunnel });
}

export class Connections {
  readonly #signal: AbortSignal | undefined;
  /** By proxy. */
  readonly #dispatchers = new Map<string | undefined, Dispatcher>();

  constructor(signal?: AbortSignal) {
    this.#signal = signal;
  }

  /** It follows no redirect, and makes no second attempt. */
  async send({ url, headers, proxy, stallMs, hasAnswered }: HttpRequest): Promise<Dispatcher.ResponseData> {
    const { origin, host, pathname, search } = new URL(url);
    const dispatcher = this.#dispatchers.get(proxy) ?? this.#createDispatcher(proxy, stallMs);
    this.#dispatchers.set(proxy, dispatcher);
    const request = { origin, path: pathname + search, headers, signal: this.#signal };
    try {
      return await dispatcher.request({ method: 'GET', ...request, headersTimeout: stallMs, bodyTimeout: stallMs });
    } catch (error) {
      if (proxy && error instanceof Error && error.message.endsWith('(407)')) throw proxyRefusal(407);
      const peer = proxy ? `${host} (through the proxy ${new URL(proxy).host})` : host;
      throw connectionFailure(error, peer, hasAnswered);
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#dispatchers.values()].map((dispatcher) => dispatcher.destroy()));
  }

  #createDispatcher(proxyAddress: string | undefined, stallMs: number): Dispatcher {
    // Only a signal on the socket itself ends a connection that is still being made.
    const socketOptions = { signal: this.#signal, timeout: stallMs };
    if (!proxyAddress) return new Agent({ keepAliveTimeout: KEEP_ALIVE_MS, connect: socketOptions });
    const proxy = new URL(proxyAddress);
    const timeouts = { headersTimeout: stallMs, bodyTimeout: stallMs };
    return new ProxyAgent({
      uri: proxy.origin,
      token: basicAuthorization(proxy),
      keepAliveTimeout: KEEP_ALIVE_MS,
      // Proxies commonly allow tunnels to port 443 only, so plain HTTP is forwarded.
      proxyTunnel: false,
      proxyTls: socketOptions,
      requestTls: socketOptions,
      clientFactory: (_origin, options) => tunnelOpener(proxy, { ...options, ...timeouts }),
    });
  }
}
