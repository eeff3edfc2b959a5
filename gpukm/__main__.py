from gpukm.cli import start

start()
