// A mock Hugging Face Hub and its CDN, on two loopback ports, serving a local folder.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import path from 'node:path';
import { pipeline } from 'node:stream';
import { replaceEnvironment } from './environment.js';
import { scratchFolder } from './scratch.js';

const USER_SETTING = /^(HF_|HUGGING_?FACE_|TRANSFORMERS_OFFLINE$|XDG_CACHE_HOME$|(HTTPS?|ALL|NO)_PROXY$)/i;
const LFS_FILE = /\.(safetensors|gguf|bin|pt|pth)$/;

/** The environment without the user's login, cache and proxies, and with an empty home folder. */
export function isolatedEnvironment(variables = {}) {
  const kept = Object.entries(process.env).filter(([name]) => !USER_SETTING.test(name));
  const home = scratchFolder();
  return { ...Object.fromEntries(kept), HOME: home, USERPROFILE: home, ...variables };
}

/** Makes `isolatedEnvironment(variables)` this process's own. */
export function isolateProcess(variables) {
  replaceEnvironment(isolatedEnvironment(variables));
}

/** A new folder that holds `{ relativeName: content }`. */
export function folderWith(files) {
  const folder = scratchFolder();
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), content);
  }
  return folder;
}

/** Starts any server on a free loopback port. */
export async function listen(server) {
  const sockets = new Set();
  server.on('connection', (socket) => sockets.add(socket.on('error', () => undefined)));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const host = `127.0.0.1:${server.address().port}`;
  const close = () => {
    for (const socket of sockets) socket.destroy();
    return new Promise((resolve) => server.close(() => resolve()));
  };
  return { host, url: `http://${host}`, sockets, close };
}

const statOf = (file) => fs.statSync(file, { throwIfNoEntry: false });
const refuse = (response, status, code) => response.writeHead(status, code ? { 'x-error-code': code } : {}).end();
const redirect = (response, location) => response.writeHead(302, { location }).end();

function sendFile({ entry, response, fault }, file) {
  const stats = statOf(file);
  if (!stats?.isFile()) return refuse(response, 404, 'EntryNotFound');
  const range = fault.ignoreRange ? null : /^bytes=(\d+)-(\d+)$/.exec(entry.headers.range ?? '');
  const start = range ? Number(range[1]) : 0;
  const end = Math.min(range ? Number(range[2]) + 1 : Infinity, stats.size, start + (fault.capRange ?? Infinity));
  if (range && start >= end) return response.writeHead(416, { 'content-range': `bytes */${stats.size}` }).end();
  response.writeHead(range ? 206 : 200, {
    etag: `"${stats.size}-${stats.mtimeMs}"`,
    ...(fault.chunked ? {} : { 'content-length': end - start }),
    ...(range ? { 'content-range': `bytes ${start}-${end - 1}/${stats.size}` } : {}),
    ...fault.headers,
  });
  const stop = Math.min(end, start + (fault.dropAfter ?? fault.stallAfter ?? Infinity));
  async function* body() {
    for await (const chunk of stop > start ? fs.createReadStream(file, { start, end: stop - 1 }) : []) {
      entry.bytesSent += chunk.length;
      yield chunk;
    }
    if (stop === end) return;
    response.flushHeaders();
    if (fault.dropAfter !== undefined) response.socket?.end();
    await once(response, 'close');
  }
  return pipeline(body, response, () => undefined);
}

function treeEntry(folder, name) {
  const file = path.join(folder, name);
  const stats = fs.statSync(file);
  if (stats.isDirectory()) return { type: 'directory', path: name, size: 0, oid: '0'.repeat(40) };
  // Ids are made from the name, so that listing a huge file does not read it.
  const id = (algorithm) => createHash(algorithm).update(name).digest('hex');
  const lfs = LFS_FILE.test(name) ? { oid: id('sha256'), size: stats.size, pointerSize: 134 } : undefined;
  return { type: 'file', path: name, size: stats.size, oid: id('sha1'), lfs };
}

class MockHub {
  /** If undefined, the folder holds a repository at each `owner/name`. */
  repository = 'acme/tiny';
  commit = '0123456789abcdef0123456789abcdef01234567';
  revisions = ['main'];
  /** 'public', 'gated' or 'private'; the last two need `token`. */
  access = 'public';
  token = 'hf_mockToken';
  pageSize = 1000;
  /** Before each answer, a redirect too. */
  latencyMs = 0;
  /** Each is `{ server: 'hub' | 'cdn', url, headers, bytesSent }`. */
  requests = [];
  #faults = [];
  #signature = 1;
  #servers;

  async start(folder, options) {
    Object.assign(this, { folder }, options);
    const afterLatency = (action) => (this.latencyMs > 0 ? setTimeout(action, this.latencyMs) : action());
    const serve = (name) =>
      listen(http.createServer((request, response) => afterLatency(() => this.#answer(name, request, response))));
    const [hub, cdn] = await Promise.all([serve('hub'), serve('cdn')]);
    this.#servers = [hub, cdn];
    return Object.assign(this, {
      url: hub.url,
      cdnUrl: cdn.url,
      filesUrl: `${cdn.url}/files/`,
      cdnSockets: cdn.sockets,
    });
  }

  /**
   * Spoils requests chosen by `server`, `url` (a RegExp), `skip` (how many pass first) and `times` (all by default):
   * `status` and `body`, `headers`, `hangUp`, `stall`, `dropAfter` or `stallAfter` (bytes of a file), `ignoreRange`,
   * `capRange` (bytes), `chunked`. `onRequest` is called first. Of several faults, the earliest applies.
   */
  fault(fault) {
    this.#faults.push({ skip: 0, times: Infinity, ...fault });
  }

  /** Makes the CDN refuse every signed URL that was given out so far. */
  expireSignatures() {
    this.#signature++;
  }

  /** How often each file has been asked for at `/resolve/`, which the Hub's quota counts. */
  resolves() {
    const names = this.requests.flatMap(({ url }) => /\/resolve\/[^/]+\/(.*)/.exec(url)?.[1] ?? []);
    return Object.fromEntries(names.map((name) => [name, names.filter((other) => other === name).length]));
  }

  /** The name that the file has under `blobs/` in a cache. */
  blobId(name) {
    const entry = treeEntry(this.folder, name);
    return (entry.lfs ?? entry).oid;
  }

  async close() {
    await Promise.all(this.#servers.map((server) => server.close()));
  }

  #takeFault(entry) {
    for (const fault of this.#faults) {
      const matches = (fault.server ?? entry.server) === entry.server && (fault.url?.test(entry.url) ?? true);
      if (matches && fault.skip-- <= 0 && fault.times-- > 0) return fault;
    }
    return {};
  }

  #answer(server, request, response) {
    const entry = { server, url: request.url, headers: request.headers, bytesSent: 0 };
    this.requests.push(entry);
    const fault = this.#takeFault(entry);
    const exchange = { entry, response, fault, url: new URL(request.url, this.url) };
    fault.onRequest?.(entry);
    if (fault.stall) return;
    if (fault.hangUp) request.socket.destroy();
    else if (fault.status) response.writeHead(fault.status, fault.headers).end(fault.body);
    else if (server === 'cdn') this.#answerAsCdn(exchange);
    else this.#answerAsHub(exchange);
  }

  #answerAsCdn(exchange) {
    const { entry, url, response } = exchange;
    const [, area, ...segments] = url.pathname.split('/').map(decodeURIComponent);
    const isSigned = area === 'signed' && url.searchParams.get('signature') === String(this.#signature);
    const boundRange = url.searchParams.get('range');
    if (boundRange !== null && boundRange !== entry.headers.range) return refuse(response, 403);
    if (area !== 'files' && !isSigned) return refuse(response, 403);
    return sendFile(exchange, path.join(this.folder, ...segments));
  }

  #answerAsHub(exchange) {
    const { entry, url, response } = exchange;
    const route = /^(?:\/api\/models)?\/(.+?)\/(revision|tree|resolve)\/([^/]+)\/?(.*)$/.exec(url.pathname);
    if (!route) return refuse(response, 404);
    const [repository, action, revision, name] = route.slice(1).map(decodeURIComponent);
    const { authorization } = entry.headers;
    const isAllowed = this.access === 'public' || authorization === `Bearer ${this.token}`;
    const root = this.repository === undefined ? repository : '';
    const exists = root ? statOf(path.join(this.folder, root)) : repository === this.repository;
    if (!exists || (this.access === 'private' && !isAllowed)) {
      return authorization ? refuse(response, 404, 'RepoNotFound') : refuse(response, 401);
    }
    if (![this.commit, ...this.revisions].includes(revision)) return refuse(response, 404, 'RevisionNotFound');
    if (action === 'revision') return response.end(JSON.stringify({ id: repository, sha: this.commit }));
    if (action === 'tree') return this.#sendTree(exchange, path.join(this.folder, root), name);
    if (!isAllowed) return refuse(response, authorization ? 403 : 401, 'GatedRepo');
    const file = path.join(this.folder, root, name);
    if (!LFS_FILE.test(name) || !statOf(file)) return sendFile(exchange, file);
    // As on the Hub, a link that is asked for with a range serves that range alone.
    const { range } = entry.headers;
    const query = new URLSearchParams({ signature: this.#signature, ...(range ? { range } : {}) });
    return redirect(response, `${this.cdnUrl}/signed/${path.posix.join(root, route[4])}?${query}`);
  }

  #sendTree({ url, response }, top, subfolder) {
    const folder = path.join(top, subfolder);
    if (!statOf(folder)?.isDirectory()) return refuse(response, 404, 'EntryNotFound');
    const names = fs.readdirSync(folder).map((name) => path.posix.join(subfolder, name));
    const start = Number(url.searchParams.get('cursor'));
    const end = start + this.pageSize;
    if (end < names.length) response.setHeader('link', `<${this.url}${url.pathname}?cursor=${end}>; rel="next"`);
    return response.end(JSON.stringify(names.slice(start, end).map((name) => treeEntry(top, name))));
  }
}

/**
 * Serves `folder` as a repository, for HF_ENDPOINT=`url`, and as plain files below `filesUrl`. Weights are redirected
 * to signed URLs at `cdnUrl`. `options` replace the public fields of MockHub, which may also be changed later.
 */
export function startHub(folder, options = {}) {
  return new MockHub().start(folder, options);
}

/** For one test: a Hub over `files`, this process pointed at it alone, and an `open` that never really backs off. */
export async function hubForTest(context, files, options) {
  const { openLocation } = await import('../../dist/io/location.js');
  const hub = await startHub(folderWith(files), options);
  context.after(() => hub.close());
  isolateProcess({ HF_ENDPOINT: hub.url });
  const warnings = [];
  const waits = [];
  const open = async (target, { signal, ...timing } = {}) => {
    const wait = async (milliseconds) => void waits.push(milliseconds);
    const warn = (warning) => warnings.push(warning);
    const location = await openLocation(target, { signal, warn, timing: { wait, ...timing } });
    context.after(() => location.folder.close());
    return location;
  };
  const openFile = async (target, settings) => {
    const { folder, file } = await open(target, settings);
    return folder.open(file);
  };
  return { hub, open, openFile, warnings, waits };
}
