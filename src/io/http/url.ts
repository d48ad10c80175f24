// Parses and builds URLs, so that no password in one reaches a message or a receipt.
import { WeightsmithError } from '../../errors.js';
import { unlessItFails } from '../../unless-it-fails.js';

export function encodePath(name: string): string {
  return name.split('/').map(encodeURIComponent).join('/');
}

/** A stray percent sign is taken literally, as browsers take it. */
export function decodePercents(text: string): string {
  return unlessItFails(() => decodeURIComponent(text)) ?? text;
}

/** A URL as it may be shown: no user, password, query or fragment. */
export function publicUrl(url: URL): string {
  return url.origin + url.pathname;
}

export function parseHttpUrl(text: string, base?: URL): URL | undefined {
  if (!URL.canParse(text, base?.href)) return undefined;
  const url = new URL(text, base);
  return ['https:', 'http:'].includes(url.protocol) ? url : undefined;
}

/** The error names `subject` and never repeats the text, in which a password cannot be told from the rest. */
export function requireHttpUrl(text: string, subject: string): URL {
  const url = parseHttpUrl(text);
  if (url) return url;
  const remedy = 'Check its scheme, host and port, and percent-encode any password in it.';
  throw new WeightsmithError('usage', `${subject} is not a valid http:// or https:// URL. ${remedy}`);
}

/** The Authorization header for the user and password in a URL, if it has any. */
export function basicAuthorization(url: URL): string | undefined {
  if (!url.username && !url.password) return undefined;
  const pair = `${decodePercents(url.username)}:${decodePercents(url.password)}`;
  return `Basic ${Buffer.from(pair).toString('base64')}`;
}
