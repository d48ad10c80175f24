// Drives a headless Chromium through its DevTools pipe, on which each JSON message ends with a zero byte.
import { spawn } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { scratchFolder } from '../test/support/scratch.js';

const NAMES = ['chromium-headless-shell', 'google-chrome', 'chromium'];
const FLAGS = [
  '--headless',
  '--remote-debugging-pipe',
  '--disable-gpu',
  '--disable-smooth-scrolling',
  '--disable-lcd-text',
  '--hide-scrollbars',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  '--host-resolver-rules=MAP * ~NOTFOUND',
  // Chromium does not start as root with its sandbox.
  ...(process.getuid?.() === 0 ? ['--no-sandbox'] : []),
];
const KEY_CODES = { Tab: 9, Enter: 13, End: 35, Home: 36, ArrowLeft: 37, ArrowUp: 38, ArrowRight: 39, ArrowDown: 40 };

export const NO_BROWSER = 'there is no Chromium; .ci/install-packages gets one, or set WEIGHTSMITH_BROWSER';

export function findBrowser() {
  const folders = process.env.PATH.split(path.delimiter);
  const places = NAMES.flatMap((name) => folders.map((folder) => path.join(folder, name)));
  return process.env.WEIGHTSMITH_BROWSER || places.find((place) => fs.existsSync(place));
}

function connect(child) {
  const events = new EventEmitter();
  let [unread, log, lastId] = ['', '', 0];
  child.stderr.on('data', (text) => {
    log += text;
  });
  child.stdio[4].setEncoding('utf8').on('data', (text) => {
    const messages = (unread + text).split('\0');
    unread = messages.pop();
    for (const { id, method, params, ...answer } of messages.map((message) => JSON.parse(message)))
      events.emit(method ?? `answer ${id}`, params ?? answer);
  });
  const ended = once(child, 'close');
  const failure = ended.then(() => ({ error: { message: `the browser has ended:\n${log.slice(-2000)}` } }));
  async function send(method, params, sessionId) {
    const id = ++lastId;
    child.stdio[3].write(`${JSON.stringify({ id, method, params, sessionId })}\0`);
    const { result, error } = await Promise.race([once(events, `answer ${id}`).then(([answer]) => answer), failure]);
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }
  return { events, send, ended };
}

/** One tab. `problems` and `requests` are those since the last `open`. */
export async function startBrowser(program) {
  const child = spawn(program, [...FLAGS, `--user-data-dir=${scratchFolder()}`], {
    stdio: ['ignore', 'ignore', 'pipe', 'pipe', 'pipe'],
  });
  const { events, send: sendToBrowser, ended } = connect(child);
  const { targetId } = await sendToBrowser('Target.createTarget', { url: 'about:blank' });
  const { sessionId } = await sendToBrowser('Target.attachToTarget', { targetId, flatten: true });
  const send = (method, params) => sendToBrowser(method, params, sessionId);
  for (const domain of ['Page', 'Runtime', 'Log', 'Network']) await send(`${domain}.enable`);
  await send('Emulation.setFocusEmulationEnabled', { enabled: true });

  const [problems, requests] = [[], []];
  events.on('Log.entryAdded', ({ entry }) => problems.push(entry.text));
  events.on('Runtime.consoleAPICalled', ({ args }) => problems.push(JSON.stringify(args)));
  events.on('Runtime.exceptionThrown', ({ exceptionDetails }) => problems.push(JSON.stringify(exceptionDetails)));
  events.on('Network.requestWillBeSent', ({ request }) => requests.push(request.url));

  /** Runs a function in the page, with arguments that JSON can hold. */
  async function evaluate(action, ...args) {
    const expression = `(${action})(...${JSON.stringify(args)})`;
    const answer = await send('Runtime.evaluate', { expression, returnByValue: true, awaitPromise: true });
    if (answer.exceptionDetails) throw new Error(JSON.stringify(answer.exceptionDetails));
    return answer.result.value;
  }
  const settle = () => evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));

  async function open(file, { width = 1200, height = 800, scheme = 'light' } = {}) {
    await send('Emulation.setDeviceMetricsOverride', { width, height, deviceScaleFactor: 1, mobile: width < 600 });
    await send('Emulation.setEmulatedMedia', { features: [{ name: 'prefers-color-scheme', value: scheme }] });
    problems.length = 0;
    requests.length = 0;
    await Promise.all([once(events, 'Page.loadEventFired'), send('Page.navigate', { url: pathToFileURL(file).href })]);
    await settle();
  }

  async function press(...keys) {
    for (const key of keys) {
      const event = { key, windowsVirtualKeyCode: KEY_CODES[key], text: key === 'Enter' ? '\r' : undefined };
      for (const type of ['keyDown', 'keyUp']) await send('Input.dispatchKeyEvent', { type, ...event });
    }
    await settle();
  }

  return {
    problems,
    requests,
    open,
    evaluate,
    settle,
    press,
    type: (text) => send('Input.insertText', { text }),
    screenshot: async () => Buffer.from((await send('Page.captureScreenshot')).data, 'base64'),
    close: () => Promise.all([sendToBrowser('Browser.close'), ended]),
  };
}
