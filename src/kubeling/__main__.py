from kubeling._cli.main import main

main()
