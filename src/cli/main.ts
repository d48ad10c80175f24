#!/usr/bin/env node
import { setFlagsFromString } from 'node:v8';
import { systemErrorCode } from '../io/descriptor.js';
import { needsRelaunch, prepareProcess, relaunch } from './process.js';
import { main } from './program.js';

// Left alone, V8 lets the heap grow to four times what a large plan needs before it collects.
setFlagsFromString('--heap-growing-percent=8');
// Its nursery would also grow to 32 MB, though this thread only plans and hands out work.
setFlagsFromString('--semi-space-growth-factor=1');
// A reader such as `head` may close the pipe early, which is no failure.
for (const stream of [process.stdout, process.stderr]) {
  stream.on('error', (error) => {
    if (systemErrorCode(error) !== 'EPIPE') process.exitCode = 3;
  });
}
prepareProcess();
const exitCode = await (needsRelaunch() ? relaunch() : main());
process.exitCode ||= exitCode;
