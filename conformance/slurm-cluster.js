// A Slurm cluster of one machine, on loopback, with a config and a munge key of its own.
import { spawn, spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import os from 'node:os';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { listen } from '../test/support/hub-server.js';
import { scratchFolder } from '../test/support/scratch.js';
import { run } from './tools.js';

const PATH = `${process.env.PATH}:/usr/sbin`;
const PROGRAMS = ['munged', 'slurmctld', 'slurmd', 'sbatch'];
const PATIENCE_MS = 120_000;

/** Why no cluster can be started here, if none can. */
export async function lackOfSlurm() {
  const missing = PROGRAMS.filter((name) => spawnSync(name, ['--version'], { env: { PATH } }).error);
  if (missing.length > 0) return `there is no ${missing.join(', ')}; .ci/install-packages gets them with apt-get`;
  // Slurm listens on every address, or else on that of the machine's name.
  const { address } = await lookup(os.hostname(), 4).catch(() => ({ address: 'no address' }));
  return (
    address !== '127.0.0.1' && `Slurm would not listen on 127.0.0.1, since this machine's name leads to ${address}`
  );
}

async function freePorts(count) {
  const servers = await Promise.all(Array.from({ length: count }, () => listen(net.createServer())));
  await Promise.all(servers.map((server) => server.close()));
  return servers.map(({ url }) => new URL(url).port);
}

function configText(folder, [controllerPort, nodePort]) {
  const { username } = os.userInfo();
  return `ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=${controllerPort}
SlurmdPort=${nodePort}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=${username}
SlurmdUser=${username}
AuthInfo=socket=${folder}/munge.socket
StateSaveLocation=${folder}/state
SlurmdSpoolDir=${folder}/spool
SlurmctldPidFile=${folder}/slurmctld.pid
SlurmdPidFile=${folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerType=sched/builtin
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=6 RealMemory=6000
PartitionName=all Nodes=node Default=YES
`;
}

export async function startCluster() {
  const folder = scratchFolder();
  const inFolder = (name) => path.join(folder, name);
  const ports = await freePorts(2);
  fs.writeFileSync(inFolder('slurm.conf'), configText(folder, ports));
  fs.writeFileSync(inFolder('munge.key'), randomBytes(128), { mode: 0o600 });
  for (const name of ['state', 'spool']) fs.mkdirSync(inFolder(name));
  const inherited = Object.entries(process.env).filter(([name]) => !/^S(LURM|BATCH|QUEUE|CANCEL)_/.test(name));
  const env = { ...Object.fromEntries(inherited), PATH, SLURM_CONF: inFolder('slurm.conf') };
  const daemons = [];
  const slurm = (program, ...words) => run(program, words, { env }).trim();

  const start = (program, ...words) => {
    const log = fs.openSync(inFolder('daemons.log'), 'a');
    const child = spawn(program, words, { env, stdio: ['ignore', log, log] });
    daemons.push({ child, ended: once(child, 'exit') });
    fs.closeSync(log);
  };
  const until = async (what, holds) => {
    for (const deadline = Date.now() + PATIENCE_MS; !holds(); await sleep(100)) {
      if (Date.now() < deadline && daemons.every(({ child }) => child.exitCode === null)) continue;
      throw new Error(`Waited in vain until ${what}:\n${fs.readFileSync(inFolder('daemons.log'), 'utf8')}`);
    }
  };
  const stop = async () => {
    // Tasks would outlive the daemons.
    const call = (program, ...words) => spawnSync(program, words, { env, timeout: 5000 });
    call('scancel', '--partition=all');
    for (let waits = 0; waits < 100 && call('squeue', '--noheader').stdout?.length > 0; waits++) await sleep(100);
    for (const { child, ended } of daemons.splice(0).reverse()) {
      child.kill('SIGKILL');
      await ended;
    }
  };

  try {
    const files = { socket: 'munge.socket', 'key-file': 'munge.key', 'pid-file': 'munge.pid', 'seed-file': 'seed' };
    const fileFlags = Object.entries(files).map(([flag, name]) => `--${flag}=${inFolder(name)}`);
    // Its socket is in a folder that only this user can enter, which it warns of.
    start('munged', '--foreground', '--force', ...fileFlags);
    await until('munged listens', () => fs.existsSync(inFolder('munge.socket')));
    start('slurmctld', '-D');
    start('slurmd', '-D', '-N', 'node');
    await until('the node is up', () => spawnSync('sinfo', ['-h', '-o', '%t'], { env }).stdout.toString() === 'idle\n');
  } catch (error) {
    await stop();
    throw error;
  }
  return { env, ports, slurm, until, stop };
}
