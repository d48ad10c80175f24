/** True for a relative name that stays below its folder, in a URL and on every platform's disk. */
export function staysInFolder(name: string): boolean {
  if (/^[a-z]:|[\\\p{Cc}\p{Cs}]/iu.test(name)) return false;
  return name.split('/').every((segment) => !['', '.', '..'].includes(segment));
}
