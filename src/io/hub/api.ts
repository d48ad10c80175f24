// The Hub's HTTP interface: pins a revision, lists folders, and explains a refusal.
import { z } from 'zod';
import { WeightsmithError } from '../../errors.js';
import { followLink, type HttpClient } from '../http/client.js';
import { type Address, type Reply, TransferFailure } from '../http/reply.js';
import { encodePath, publicUrl } from '../http/url.js';
import { COMMIT, type HubReference, joinPath, REPOSITORY } from './reference.js';
import { hubEndpoint, hubLogin, type Login } from './settings.js';

interface RefusalContext extends HubReference {
  /** The Hub's URL, with no password and no final slash. */
  readonly endpoint: string;
  readonly login: Login | undefined;
}

const LOG_IN = 'set HF_TOKEN or run `hf auth login`';

export function absentPathError({ repository, revision, path }: HubReference): WeightsmithError {
  const problem = `hf://${repository} has no file or folder ${path} at revision ${revision}.`;
  return new WeightsmithError('not-found', `${problem} Check the spelling against the repository's list of files.`);
}

function denied(message: string): WeightsmithError {
  return new WeightsmithError('access-denied', message);
}

/** The Hub's own message is matched but never repeated, as a server could put anything in it. */
function hubRefusalError(reply: Reply, context: RefusalContext): WeightsmithError {
  const { repository, revision, endpoint, login } = context;
  const { status, address } = reply;
  const code = reply.header('x-error-code');
  const hubMessage = reply.header('x-error-message') ?? '';
  const subject = `hf://${repository}`;
  const page = `${endpoint}/${repository}`;
  const getAccess = login ? `check that ${login.description} may read it` : LOG_IN;

  if (code === 'GatedRepo') return denied(`${subject} is gated. Ask for access at ${page}, then ${getAccess}.`);
  if (code === 'EntryNotFound') return absentPathError(context);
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
  const problem = `Cannot read ${subject}/${context.path}: ${address.url.host} answered HTTP ${status}.`;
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

export type TreeEntry = z.infer<typeof treeEntry>;

function notTheHub(found: string): TransferFailure {
  const remedy = 'Check HF_ENDPOINT, and that no proxy or sign-in page answers in place of the Hub.';
  return new TransferFailure(`the Hub sent ${found}`, { remedy });
}

export function parseJsonAs<Value>(schema: z.ZodType<Value>, text: string): Value | undefined {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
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

export class HubApi {
  readonly #client: HttpClient;
  readonly #endpoint = publicUrl(hubEndpoint()).replace(/\/+$/, '');
  readonly #login = hubLogin();

  constructor(client: HttpClient) {
    this.#client = client;
  }

  /** Gives the commit in place of the revision, and the present name of a repository that has moved. */
  pin(reference: HubReference): Promise<HubReference> {
    const { repository, revision } = reference;
    const address = this.#address(`api/models/${repository}/revision/${encodeURIComponent(revision)}`);
    return this.#client.retrying(`hf://${repository}`, async () => {
      const reply = await this.#client.get(address);
      if (reply.status !== 200) throw this.explainRefusal(reply, reference);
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
      if (reply.status !== 200) throw this.explainRefusal(reply, folder);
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

  explainRefusal(reply: Reply, reference: HubReference): WeightsmithError {
    return hubRefusalError(reply, { ...reference, endpoint: this.#endpoint, login: this.#login });
  }

  #address(path: string): Address {
    return { url: new URL(`${this.#endpoint}/${path}`), authorization: this.#login?.authorization };
  }
}
