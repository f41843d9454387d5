from hmz.cli import main

main()
