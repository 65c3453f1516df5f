from insearch.cli import main

main()
