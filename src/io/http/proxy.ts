import net from 'node:net';
import { requireHttpUrl } from './names.js';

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
