import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { scratchPath } from './scratch.js';

/** Each finding as "code place". */
export const found = ({ findings }) =>
  findings.map(({ code, file, tensor }) => `${code} ${tensor ?? file ?? ''}`.trim());

export const statuses = ({ checks }) => Object.fromEntries(checks.map(({ name, status }) => [name, status]));

/** No finding, and these checks were really made. */
export function assertSound(verification, ...checks) {
  assert.deepEqual([verification.ok, verification.findings], [true, []]);
  for (const name of checks) assert.equal(statuses(verification)[name], 'passed', JSON.stringify(verification.checks));
}

export function copyOf(folder) {
  const copy = scratchPath(path.basename(folder));
  fs.cpSync(folder, copy, { recursive: true });
  return copy;
}

export function editJson(file, edit) {
  const json = JSON.parse(fs.readFileSync(file, 'utf8'));
  edit(json);
  fs.writeFileSync(file, JSON.stringify(json));
}
