// Makes the command see one core. A second worker thread would only add its start-up to each tiny job.
require('node:os').availableParallelism = () => 1;
require('node:module').syncBuiltinESMExports();
