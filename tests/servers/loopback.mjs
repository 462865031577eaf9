// Preloaded into third-party servers, which would listen on every interface.
import net from 'node:net';

// `listen` with a host binds only later, and the conformance suite reads the port at once.
net.Server.prototype.listen = function (port, ...rest) {
  const done = rest.find((argument) => typeof argument === 'function');
  if (done) this.once('listening', done);
  this._listen2('127.0.0.1', Number(port), 4);
  return this;
};
