/**
 * `{ ...base, ...more }`, for objects of which there is one for each tensor or unit. V8 gives each result of such
 * a spread a hidden class of its own, which takes some 200 bytes and slows every later read.
 */
export function extended<Base extends object, More extends object>(base: Base, more: More): Base & More {
  return Object.assign({}, base, more);
}
