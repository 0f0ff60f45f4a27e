# By driver: each capability that a harness file may not claim, with the reason.
acp:
  steer: the protocol has no way to steer
