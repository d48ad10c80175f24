import { type ErrorCode, WeightsmithError } from '../errors.js';
import { addressSpaceError } from './address-space.js';

/** What a worker answers. Errors travel as data, because a thrown one loses its class and code between threads. */
export type Reply<Result> =
  | { readonly kind: 'done'; readonly result: Result }
  | { readonly kind: 'refused'; readonly code: ErrorCode; readonly message: string }
  | { readonly kind: 'threw'; readonly error: unknown };

type Handler<Task, Result> = (task: Task) => Result | Promise<Result>;

async function answer<Task, Result>(handler: Handler<Task, Result>, task: Task): Promise<Reply<Result>> {
  try {
    return { kind: 'done', result: await handler(task) };
  } catch (caught) {
    const error = addressSpaceError(caught) ?? caught;
    if (error instanceof WeightsmithError) return { kind: 'refused', code: error.code, message: error.message };
    return { kind: 'threw', error };
  }
}

/** Makes the default export of a Pool's worker module. A result is sent with its batch, so no later task may change it. */
export function serve<Task, Result>(handler: Handler<Task, Result>): (task: Task) => Promise<Reply<Result>> {
  return (task) => answer(handler, task);
}
