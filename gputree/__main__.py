from gputree.cli.app import main

main()
