// A repository on the Hub, through its HTTP interface: pins a revision, lists folders, opens files, and explains a
// refusal.
import { z } from 'zod';
import { WeightsmithError } from '../../errors.js';
import { followLink, type HttpClient } from '../http/client.js';
import { type Address, type Reply, TransferFailure } from '../http/reply.js';
import { type OwnedSource, openHttpSource } from '../http/source.js';
import { encodePath, publicUrl } from '../http/url.js';
import { readRange, staysInFolder } from '../source.js';
import { findCachedFile, openCachedFile, parseJsonAs } from './cache.js';
import { COMMIT, type HubReference, joinPath, REPOSITORY, type Snapshot, snapshotUrl, splitPath } from './reference.js';
import { hubEndpoint, hubLogin } from './settings.js';

const LOG_IN = 'set HF_TOKEN or run `hf auth login`';

function absentPathError({ repository, revision, path }: HubReference): WeightsmithError {
  const problem = `hf://${repository} has no file or folder ${path} at revision ${revision}.`;
  return new WeightsmithError('not-found', `${problem} Check the spelling against the repository's list of files.`);
}

const denied = (message: string): WeightsmithError => new WeightsmithError('access-denied', message);

/** The Hub's own message is matched but never repeated, as a server could put anything in it. */
function hubRefusalError(reply: Reply, asked: HubReference, { endpoint, login }: HubApi): WeightsmithError {
  const { repository, revision } = asked;
  const { status, address } = reply;
  const code = reply.header('x-error-code');
  const hubMessage = reply.header('x-error-message') ?? '';
  const subject = `hf://${repository}`;
  const page = `${endpoint}/${repository}`;
  const getAccess = login ? `check that ${login.description} may read it` : LOG_IN;

  if (code === 'GatedRepo') return denied(`${subject} is gated. Ask for access at ${page}, then ${getAccess}.`);
  if (code === 'EntryNotFound') return absentPathError(asked);
  if (code === 'RevisionNotFound') {
    const message = `${subject} has no revision ${revision}. Name a branch, a tag or a commit shown at ${page}.`;
    return new WeightsmithError('not-found', message);
  }
  if (hubMessage.startsWith('Access to this resource is disabled')) {
    return denied(`The Hub has disabled ${subject}. See ${page} for the reason.`);
  }
  if (login && hubMessage.startsWith('Invalid credentials')) {
    return denied(`Cannot read ${subject}: the Hub rejected ${login.description}. Make a new token, then ${LOG_IN}.`);
  }
  if (address.url.origin === new URL(endpoint).origin && [401, 403, 404].includes(status)) {
    // The Hub gives one answer for both, so as not to reveal private names.
    const problem = `${subject} is private or does not exist (HTTP ${status}).`;
    const message = `${problem} Check the name; if it is private, ${getAccess}.`;
    return status === 404 ? new WeightsmithError('not-found', message) : denied(message);
  }
  const problem = `Cannot read ${subject}/${asked.path}: ${address.url.host} answered HTTP ${status}.`;
  return new WeightsmithError('network-failed', `${problem} Check that your network allows that host, then run again.`);
}

const MAX_ANSWER_BYTES = 64 * 2 ** 20;
/** Only a loop comes near this. */
const MAX_PAGES = 10_000;

const modelInfo = z.object({ id: z.string().regex(REPOSITORY).optional(), sha: z.string().regex(COMMIT) });
const treeEntry = z.object({
  type: z.string(),
  path: z.string(),
  size: z.int().nonnegative().optional(),
  oid: z.string().optional(),
  lfs: z.object({ oid: z.string(), size: z.int().nonnegative() }).nullish(),
});
const treePage = z.array(treeEntry);

type TreeEntry = z.infer<typeof treeEntry>;

function notTheHub(found: string): TransferFailure {
  const remedy = 'Check HF_ENDPOINT, and that no proxy or sign-in page answers in place of the Hub.';
  return new TransferFailure(`the Hub sent ${found}`, { remedy });
}

async function readAnswer<Value>(reply: Reply, schema: z.ZodType<Value>, expected: string): Promise<Value> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of reply.chunks()) {
    size += chunk.length;
    if (size > MAX_ANSWER_BYTES) throw notTheHub(`more than ${MAX_ANSWER_BYTES} bytes for ${expected}`);
    chunks.push(chunk);
  }
  const value = parseJsonAs(schema, Buffer.concat(chunks).toString());
  if (value === undefined) throw notTheHub(`something other than ${expected} in JSON`);
  return value;
}

function nextPage(reply: Reply): Address | undefined {
  const link = /<([^<>]*)>[^<]*;\s*rel="?next\b/i.exec(reply.header('link') ?? '')?.[1];
  return link === undefined ? undefined : followLink(reply.address, link);
}

class HubApi {
  readonly #client: HttpClient;
  /** The Hub's URL, with no password and no final slash. */
  readonly endpoint = publicUrl(hubEndpoint()).replace(/\/+$/, '');
  readonly login = hubLogin();

  constructor(client: HttpClient) {
    this.#client = client;
  }

  /** Gives the commit in place of the revision, and the present name of a repository that has moved. */
  pin(reference: HubReference): Promise<HubReference> {
    const { repository, revision } = reference;
    const address = this.#address(`api/models/${repository}/revision/${encodeURIComponent(revision)}`);
    return this.#client.retrying(`hf://${repository}`, async () => {
      const reply = await this.#client.get(address);
      if (reply.status !== 200) throw hubRefusalError(reply, reference, this);
      const { id, sha } = await readAnswer(reply, modelInfo, "a model's name and commit");
      return { ...reference, repository: id ?? repository, revision: sha };
    });
  }

  /** The entries of one folder, from every page. An absent folder has none. */
  async list(folder: HubReference): Promise<TreeEntry[]> {
    const { repository, revision, path } = folder;
    const pages: TreeEntry[][] = [];
    const visited = new Set<string>();

    const readPage = async (address: Address): Promise<Address | undefined> => {
      const reply = await this.#client.get(address);
      if (reply.status === 404 && path !== '' && pages.length === 0) return undefined;
      if (reply.status !== 200) throw hubRefusalError(reply, folder, this);
      pages.push(await readAnswer(reply, treePage, 'a list of files'));
      visited.add(address.url.href);
      const next = nextPage(reply);
      if (next && (visited.has(next.url.href) || pages.length >= MAX_PAGES)) throw notTheHub('a list with no end');
      return next;
    };

    const firstPage = joinPath(`api/models/${repository}/tree/${revision}`, encodeURIComponent(path));
    for (let page: Address | undefined = this.#address(firstPage); page; ) {
      const address: Address = page;
      page = await this.#client.retrying(`hf://${repository}`, () => readPage(address));
    }
    return pages.flat();
  }

  fileAddress({ repository, revision, path }: HubReference): Address {
    return this.#address(`${repository}/resolve/${revision}/${encodePath(path)}`);
  }

  #address(path: string): Address {
    return { url: new URL(`${this.endpoint}/${path}`), authorization: this.login?.authorization };
  }
}

const KIB = 2 ** 10;
/** Configs and indexes, which are read whole in the end. */
const WHOLE_JSON_BYTES = 1024 * KIB;
/** A header of about a thousand tensors, but never more than a small share of the file. */
const HEAD_BYTES = 128 * KIB;
const HEAD_SHARE = 1 / 512;
const BUDGET_BYTES = 16 * 1024 * KIB;

function headLength({ name, size }: OwnedSource): number {
  if (name.endsWith('.json')) return size <= WHOLE_JSON_BYTES ? size : 0;
  return Math.min(HEAD_BYTES, Math.floor(size * HEAD_SHARE));
}

/**
 * Keeps the starts of one repository's files, within a fixed budget. Planning reads each start several times, a few
 * bytes at first, and each read would be a round trip.
 */
class ReadAhead {
  #bytesLeft = BUDGET_BYTES;

  of(source: OwnedSource): OwnedSource {
    const length = headLength(source);
    if (length === 0 || length > this.#bytesLeft) return source;
    this.#bytesLeft -= length;
    let head: Promise<Uint8Array> | undefined;

    const fetchHead = (): Promise<Uint8Array> =>
      readRange(source, 0, length).catch((error: unknown) => {
        head = undefined;
        throw error;
      });

    const read: OwnedSource['read'] = async (offset, target, downloaders) => {
      if (offset === 0 && target.length <= length) head ??= fetchHead();
      const held = head && offset < length ? (await head).subarray(offset, offset + target.length) : [];
      target.set(held);
      await source.read(offset + held.length, target.subarray(held.length), downloaders);
    };
    return { ...source, read };
  }
}

/** The Hub takes no larger file into Git itself. It serves those from `/resolve/`, where each request counts. */
const MAX_GIT_FILE_BYTES = 10 * 2 ** 20;

type FilesByName = ReadonlyMap<string, TreeEntry>;

function onceEach<Result>(find: (folder: string) => Result, found = new Map<string, Result>()): typeof find {
  return (folder) => {
    const result = found.get(folder) ?? find(folder);
    found.set(folder, result);
    return result;
  };
}

/** Git has no empty folders, so a folder with no entries is absent. */
function filesAmong(entries: readonly TreeEntry[], folder: HubReference, client: HttpClient): FilesByName | undefined {
  if (entries.length === 0 && folder.path !== '') return undefined;
  const files = new Map<string, TreeEntry>();
  for (const entry of entries.filter(({ type }) => type === 'file')) {
    const { parent, name } = splitPath(entry.path);
    if (!staysInFolder(entry.path)) {
      const problem = `hf://${folder.repository} lists ${JSON.stringify(entry.path)}, which is not a safe file name.`;
      client.warn({ code: 'unsafe-name', message: `${problem} It is passed over.` });
    } else if (parent === folder.path) {
      files.set(name, entry);
    }
  }
  return files;
}

/** Pins the revision on the Hub. Files come from the cache where it has them, and from the network otherwise. */
export async function onlineSnapshot(reference: HubReference, client: HttpClient): Promise<Snapshot> {
  const api = new HubApi(client);
  const pinned = await api.pin(reference);
  const readAhead = new ReadAhead();

  const listed = new Map<string, Promise<TreeEntry[]>>();
  const entriesIn = onceEach(async (folder) => {
    // A parent that has been listed tells of an absent folder, with no request.
    const siblings = folder === '' ? undefined : await listed.get(splitPath(folder).parent);
    return siblings?.every(({ path }) => path !== folder) ? [] : api.list({ ...pinned, path: folder });
  }, listed);
  const filesIn = onceEach(async (folder) => filesAmong(await entriesIn(folder), { ...pinned, path: folder }, client));

  const fileNames = async (folder: string): Promise<readonly string[] | undefined> => {
    const files = await filesIn(folder);
    return files && [...files.keys()].sort();
  };

  const nestedNames = async (folder: string): Promise<readonly string[]> => {
    const names: string[] = [];
    for (const { type, path } of await entriesIn(folder)) {
      const { parent, name } = splitPath(path);
      if (type !== 'directory' || parent !== folder || name.startsWith('.') || !staysInFolder(path)) continue;
      const within = [...((await fileNames(path)) ?? []), ...(await nestedNames(path))];
      names.push(...within.map((file) => `${name}/${file}`));
    }
    return names.sort();
  };

  const open = async (path: string, name: string): Promise<OwnedSource | undefined> => {
    const place = splitPath(path);
    const entry = (await filesIn(place.parent))?.get(place.name);
    if (!entry) return undefined;
    const { size, oid: blobId } = entry.lfs ?? entry;
    // The cache files a repository under the name that was typed, which may be an old one.
    const repositories = [pinned.repository, reference.repository];
    const cached = findCachedFile(repositories, { commit: pinned.revision, path, size, blobId });
    const local = cached === undefined ? undefined : openCachedFile(cached, name, client.signal);
    if (local) return { ...local, version: blobId };
    const file = { ...pinned, path };
    const explainRefusal = (reply: Reply): WeightsmithError => hubRefusalError(reply, file, api);
    const location = snapshotUrl(pinned, path);
    const address = api.fileAddress(file);
    const isReadWhole = !entry.lfs && size !== undefined && size <= MAX_GIT_FILE_BYTES;
    const description = { name, location, size, address, pinned: true, isReadWhole, explainRefusal };
    const remote = await openHttpSource(description, client);
    return readAhead.of({ ...remote, version: blobId });
  };

  return { pinned, fileNames, nestedNames, open, absentPath: () => absentPathError(reference) };
}
