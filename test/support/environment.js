/** Makes these the process's only variables. Assigning to `process.env` itself would not reach `os.homedir`. */
export function replaceEnvironment(variables) {
  const defined = Object.entries(variables).filter(([, value]) => value !== undefined);
  for (const name of Object.keys(process.env)) delete process.env[name];
  Object.assign(process.env, Object.fromEntries(defined));
}
