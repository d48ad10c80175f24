// Sends single requests over kept-alive connections, directly or through the proxy that the environment names.
import net from 'node:net';
import { Agent, type Dispatcher, Pool, ProxyAgent } from 'undici';
import { type Address, connectionFailure, proxyRefusal, Reply } from './reply.js';
import { basicAuthorization, requireHttpUrl } from './url.js';

interface Variable {
  readonly name: string;
  readonly value: string;
}

/** Lower case wins, as it does in curl and Python. */
function firstVariable(...lowerCaseNames: readonly string[]): Variable | undefined {
  return lowerCaseNames
    .flatMap((name) => [name, name.toUpperCase()])
    .map((name) => ({ name, value: process.env[name]?.trim() ?? '' }))
    .find(({ value }) => value !== '');
}

function isInSubnet(host: string, subnet: string): boolean {
  const [address = '', prefix = ''] = subnet.split('/');
  const version = net.isIP(address);
  const isSubnet = version !== 0 && /^\d+$/.test(prefix) && Number(prefix) <= (version === 4 ? 32 : 128);
  if (!isSubnet || net.isIP(host) !== version) return false;
  const family = version === 4 ? 'ipv4' : 'ipv6';
  const members = new net.BlockList();
  members.addSubnet(address, Number(prefix), family);
  return members.check(host, family);
}

function withoutBrackets(host: string): string {
  return host.replace(/^\[|\]$/g, '');
}

/** An entry of NO_PROXY is `*`, a subnet, or a host with its subdomains and an optional port. */
function exempts(entry: string, url: URL): boolean {
  const host = withoutBrackets(url.hostname);
  if (entry === '*' || entry === host) return true;
  if (entry.includes('/')) return isInSubnet(host, entry);
  const [, name = '', port] = /^(?:\*?\.)?(.*?)(?::(\d+))?$/.exec(entry) ?? [];
  const urlPort = url.port || (url.protocol === 'https:' ? '443' : '80');
  if (name === '' || (port !== undefined && port !== urlPort)) return false;
  return host === withoutBrackets(name) || host.endsWith(`.${name}`);
}

/** The proxy that the environment chooses for a URL, or undefined for a direct connection. */
export function proxyFor(url: URL): URL | undefined {
  const proxy = firstVariable(url.protocol === 'https:' ? 'https_proxy' : 'http_proxy', 'all_proxy');
  const exemptions = firstVariable('no_proxy')?.value.split(/[\s,]+/) ?? [];
  if (!proxy || exemptions.some((entry) => exempts(entry.toLowerCase(), url))) return undefined;
  const address = proxy.value.includes('://') ? proxy.value : `http://${proxy.value}`;
  return requireHttpUrl(address, `The proxy in ${proxy.name}`);
}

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

/** Follows no redirects, and makes no second attempt. */
export class Connections {
  readonly #signal: AbortSignal;
  readonly #timeouts: { readonly headersTimeout: number; readonly bodyTimeout: number };
  readonly #dispatchers = new Map<string | undefined, Dispatcher>();
  readonly #answeredOrigins = new Set<string>();

  constructor(signal: AbortSignal, stallMs: number) {
    this.#signal = signal;
    this.#timeouts = { headersTimeout: stallMs, bodyTimeout: stallMs };
  }

  async send(address: Address, extraHeaders: Readonly<Record<string, string>>): Promise<Reply> {
    const { url, authorization } = address;
    const proxy = proxyFor(url);
    const dispatcher = this.#dispatchers.get(proxy?.href) ?? this.#createDispatcher(proxy);
    this.#dispatchers.set(proxy?.href, dispatcher);
    const headers = { 'user-agent': 'weightsmith', 'accept-encoding': 'identity', authorization, ...extraHeaders };
    const request = { origin: url.origin, path: url.pathname + url.search, headers, signal: this.#signal };
    try {
      const response = await dispatcher.request({ method: 'GET', ...request, ...this.#timeouts });
      this.#answeredOrigins.add(url.origin);
      return new Reply(address, response);
    } catch (error) {
      if (proxy && error instanceof Error && error.message.endsWith('(407)')) throw proxyRefusal(407);
      const peer = proxy ? `${url.host} (through the proxy ${proxy.host})` : url.host;
      throw connectionFailure(error, peer, this.#answeredOrigins.has(url.origin));
    }
  }

  #createDispatcher(proxy: URL | undefined): Dispatcher {
    // Only a signal on the socket itself ends a connection that is still being made.
    const socketOptions = { signal: this.#signal, timeout: this.#timeouts.headersTimeout };
    if (!proxy) return new Agent({ keepAliveTimeout: KEEP_ALIVE_MS, connect: socketOptions });
    return new ProxyAgent({
      uri: proxy.origin,
      token: basicAuthorization(proxy),
      keepAliveTimeout: KEEP_ALIVE_MS,
      // Proxies commonly allow tunnels to port 443 only, so plain HTTP is forwarded.
      proxyTunnel: false,
      proxyTls: socketOptions,
      requestTls: socketOptions,
      clientFactory: (_origin, options) => tunnelOpener(proxy, { ...options, ...this.#timeouts }),
    });
  }

  async destroy(): Promise<void> {
    await Promise.all([...this.#dispatchers.values()].map((dispatcher) => dispatcher.destroy()));
  }
}
