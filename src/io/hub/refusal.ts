import { WeightsmithError } from '../../errors.js';
import type { Reply } from '../http/reply.js';
import type { HubReference } from './reference.js';
import type { Login } from './settings.js';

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
export function hubRefusalError(reply: Reply, context: RefusalContext): WeightsmithError {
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
