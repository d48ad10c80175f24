import { z } from 'zod';
import type { WeightsmithError } from '../../errors.js';
import { followLink, type HttpClient } from '../http/client.js';
import { TransferFailure } from '../http/failure.js';
import { encodePath, publicUrl } from '../http/names.js';
import type { Address, Reply } from '../http/reply.js';
import { COMMIT, type HubReference, joinPath, REPOSITORY } from './reference.js';
import { hubRefusalError } from './refusal.js';
import { hubEndpoint, hubLogin } from './settings.js';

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

/** The Hub's HTTP interface. */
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
