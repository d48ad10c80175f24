import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { generateKeyPairSync, sign, X509Certificate } from 'node:crypto';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import path from 'node:path';
import { pipeline } from 'node:stream';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { DEFAULT_TIMING, proxyFor } from '../../dist/io/http/client.js';
import { connectionFailure } from '../../dist/io/http/reply.js';
import { readWhole } from '../../dist/io/source.js';
import { folderWith, hubForTest, isolatedEnvironment, isolateProcess, listen } from '../support/hub-server.js';

const FILES = { 'model.gguf': 'weights' };
const MODEL = 'hf://acme/tiny/model.gguf';

/** Made afresh, so that no key is kept in the repository. */
function selfSignedCertificate() {
  const hex = (text) => Buffer.from(text, 'hex');
  const der = (tag, ...parts) => {
    const body = Buffer.concat(parts);
    return Buffer.concat([Buffer.from(body.length < 128 ? [tag, body.length] : [tag, 0x81, body.length]), body]);
  };
  const sequence = (...parts) => der(0x30, ...parts);
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  const versionAndSerial = hex('a003020102020101');
  const ed25519 = sequence(hex('06032b6570'));
  const name = sequence(der(0x31, sequence(hex('0603550403'), der(0x0c, Buffer.from('t')))));
  const validity = sequence(der(0x17, Buffer.from('200101000000Z')), der(0x17, Buffer.from('491231000000Z')));
  const loopbackName = der(0xa3, sequence(sequence(hex('0603551d11'), der(0x04, sequence(hex('87047f000001'))))));
  const key = publicKey.export({ type: 'spki', format: 'der' });
  const signed = sequence(versionAndSerial, ed25519, name, validity, name, key, loopbackName);
  const certificate = sequence(signed, ed25519, der(0x03, hex('00'), sign(null, signed, privateKey)));
  return { cert: String(new X509Certificate(certificate)), key: privateKey.export({ type: 'pkcs8', format: 'pem' }) };
}

const TLS = selfSignedCertificate();
const TRUSTED = { NODE_EXTRA_CA_CERTS: path.join(folderWith({ 'ca.pem': TLS.cert }), 'ca.pem') };

async function serve(t, server) {
  const listening = await listen(server);
  t.after(listening.close);
  return listening;
}

/** Runs `script` with `openLocation` in a process of its own, which must end by itself and print no warning. */
async function runAlone(script, variables) {
  const prelude = `import { openLocation } from '${new URL('../../dist/io/location.js', import.meta.url)}';`;
  const flags = ['--input-type=module', '--eval', prelude + script];
  const options = { env: isolatedEnvironment(variables), timeout: 20_000 };
  const { stdout, stderr } = await promisify(execFile)(process.execPath, flags, options);
  assert.equal(stderr, '');
  return stdout.trim();
}

const printSize = (target) => `
  await openLocation(${JSON.stringify(target)}, { warn() {} }).then(async ({ folder, file }) => {
    console.log((await folder.open(file)).size);
    await folder.close();
  }, (error) => console.log(error.message));`;

test('a local path does not load undici', async () => {
  const script = `
    import { createRequire } from 'node:module';
    await openLocation('.', {});
    console.log(Object.keys(createRequire(process.execPath).cache).some((file) => file.includes('undici')));`;
  assert.equal(await runAlone(script), 'false');
});

test('abort and close end a read that waits for a server', async (t) => {
  const { hub, open } = await hubForTest(t, FILES);
  for (const byClosing of [false, true]) {
    const controller = new AbortController();
    const { folder, file } = await open(MODEL, { signal: controller.signal, stallMs: 1e9 });
    const onRequest = () => (byClosing ? folder.close() : controller.abort());
    hub.fault({ server: 'cdn', times: 1, stall: true, onRequest });
    await assert.rejects(readWhole(await folder.open(file)), { code: 'interrupted' });
    await assert.rejects(folder.open(file), { code: 'interrupted' });
  }
});

test('abort ends a wait between attempts', async (t) => {
  const { hub, open } = await hubForTest(t, FILES);
  const controller = new AbortController();
  hub.fault({ status: 429, headers: { 'retry-after': '600' } });
  const wait = (milliseconds, signal) => {
    setImmediate(() => controller.abort());
    return DEFAULT_TIMING.wait(milliseconds, signal);
  };
  await assert.rejects(open(MODEL, { signal: controller.signal, wait }), { code: 'interrupted' });
});

test('the process ends after an abort in a handshake, and after a close in a download', async (t) => {
  const { hub } = await hubForTest(t, FILES);
  hub.fault({ ignoreRange: true, stallAfter: 2 });
  const silent = await serve(t, net.createServer());
  const script = `
    ${printSize(`${hub.filesUrl}model.gguf`)}
    const options = { signal: AbortSignal.timeout(200) };
    await openLocation('https://${silent.host}/x', options).catch((error) => console.log(error.code));`;
  assert.equal(await runAlone(script), '7\ninterrupted');
});

test('a bad certificate, a port without TLS and a closed port fail at once', async (t) => {
  const { hub, open, waits } = await hubForTest(t, FILES);
  const untrusted = await serve(t, https.createServer(TLS));
  const closed = await listen(net.createServer());
  await closed.close();
  for (const [url, message] of [
    [`https://${untrusted.host}`, /certificate.*NODE_EXTRA_CA_CERTS/],
    [hub.url.replace('http', 'https'), /does not speak TLS/],
    [closed.url, /refused the connection/],
  ]) {
    await assert.rejects(open(`${url}/x`), { code: 'network-failed', message });
  }
  assert.deepEqual(waits, []);
});

test('an unknown host is tried again only if it has answered before', () => {
  const error = Object.assign(new Error('lookup'), { code: 'ENOTFOUND' });
  assert.equal(connectionFailure(error, 'host', false).details.transient, false);
  assert.equal(connectionFailure(error, 'host', true).details.transient, true);
});

test('a redirect from https to http is refused', async (t) => {
  const { hub } = await hubForTest(t, FILES);
  const downgrade = (_request, response) => response.writeHead(302, { location: `${hub.filesUrl}x?secret` }).end();
  const secure = await serve(t, https.createServer(TLS, downgrade));
  assert.match(await runAlone(printSize(`https://${secure.host}/x`), TRUSTED), /unencrypted \S+\/x, where/);
  assert.deepEqual(hub.requests, []);
});

test('the environment chooses the proxy', () => {
  const chosen = (variables, url = 'https://files.models.invalid/x') => {
    isolateProcess(variables);
    return proxyFor(new URL(url))?.hostname;
  };
  assert.equal(chosen({ HTTPS_PROXY: 'secure:1', HTTP_PROXY: 'plain:1', ALL_PROXY: 'all:1' }), 'secure');
  assert.equal(chosen({ HTTP_PROXY: 'plain:1', all_proxy: 'http://all:1' }), 'all');
  assert.equal(chosen({ http_proxy: 'plain:1' }, 'http://models.invalid/'), 'plain');
  for (const entry of ['*', 'models.invalid', 'a, .MODELS.invalid', '*.invalid', 'files.models.invalid:443']) {
    assert.equal(chosen({ ALL_PROXY: 'all:1', no_proxy: entry }), undefined, entry);
  }
  for (const entry of ['odels.invalid', 'models.invalid:80', '127.0.0.0/8', ',']) {
    assert.equal(chosen({ ALL_PROXY: 'all:1', NO_PROXY: entry }), 'all', entry);
  }
  assert.equal(chosen({ ALL_PROXY: 'all:1', NO_PROXY: '127.0.0.0/8' }, 'http://127.0.0.1/'), undefined);
  assert.equal(chosen({ ALL_PROXY: 'all:1', NO_PROXY: '::1' }, 'http://[::1]/'), undefined);
  assert.throws(() => chosen({ ALL_PROXY: 'socks5://all:1' }), { code: 'usage', message: /ALL_PROXY/i });
});

test('https is tunnelled through a proxy, and http is forwarded', async (t) => {
  const secure = await serve(
    t,
    https.createServer(TLS, (_request, response) => response.end('abc')),
  );
  const seen = [];
  const note = (request) => seen.push([request.url, request.headers['proxy-authorization']]);
  const server = http.createServer((request, response) => {
    note(request);
    response.end('abcd');
  });
  server.on('connect', (request, socket) => {
    note(request);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    pipeline(socket, net.connect(new URL(secure.url).port, '127.0.0.1'), socket, () => undefined);
  });
  const proxy = await serve(t, server);
  const script = printSize(`https://${secure.host}/x`) + printSize(`${secure.url}/y`);
  assert.equal(await runAlone(script, { ...TRUSTED, ALL_PROXY: `http://me:pass@${proxy.host}` }), '3\n4');
  const authorization = `Basic ${btoa('me:pass')}`;
  assert.deepEqual(seen, [
    [secure.host, authorization],
    [`${secure.url}/y`, authorization],
  ]);
});

test('a proxy that refuses or hangs up is named', async (t) => {
  const { hub, open } = await hubForTest(t, FILES);
  const refusal = 'HTTP/1.1 407 No\r\ncontent-length: 2\r\n\r\nno';
  for (const [answer, message] of [
    [refusal, /proxy answered HTTP 407/],
    ['', /proxy.*8 attempts/],
  ]) {
    const proxy = await serve(
      t,
      net.createServer((socket) => socket.once('data', () => socket.end(answer))),
    );
    process.env.ALL_PROXY = proxy.url;
    for (const url of [hub.url, hub.url.replace('http', 'https')]) {
      await assert.rejects(open(`${url}/x`), { code: 'network-failed', message });
    }
  }
});
